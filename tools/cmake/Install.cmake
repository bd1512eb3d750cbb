include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cleat)

install(TARGETS cleat cleat_nn cleat_dist cleat_singa EXPORT cleat
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS cleat_command)
if(TARGET cleat_mpi)
  install(TARGETS cleat_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/generated/cleat/device_spec.pb.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cleat)
install(DIRECTORY proto examples DESTINATION ${CMAKE_INSTALL_DATADIR}/cleat)
install(FILES LICENSE TYPE DOC)

# The libraries are shared and their headers need nothing else, so the targets are the whole package.
install(EXPORT cleat NAMESPACE cleat:: FILE cleatConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(cleatConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cleatConfigVersion.cmake DESTINATION ${package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The cleat authors" CACHE STRING "The maintainer that the .deb names")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pocl-opencl-icd | opencl-icd")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
  include(CPack)
endif()
