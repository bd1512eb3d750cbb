include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cleat)
list(TRANSFORM CLEAT_PARTS PREPEND cleat_ OUTPUT_VARIABLE libraries)
list(PREPEND libraries cleat)

install(TARGETS ${libraries} EXPORT cleat INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS cleat_command)
if(TARGET cleat_mpi)
  install(TARGETS cleat_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/generated/cleat/device_spec.pb.h
              ${PROJECT_BINARY_DIR}/generated/cleat/version.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cleat)
install(DIRECTORY proto examples DESTINATION ${CMAKE_INSTALL_DATADIR}/cleat)
install(FILES LICENSE TYPE DOC)

install(EXPORT cleat NAMESPACE cleat:: FILE cleatTargets.cmake DESTINATION ${package_dir})
configure_file(${CMAKE_CURRENT_LIST_DIR}/cleatConfig.cmake.in package/cleatConfig.cmake @ONLY)
write_basic_package_version_file(package/cleatConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/cleatConfig.cmake
              ${PROJECT_BINARY_DIR}/package/cleatConfigVersion.cmake DESTINATION ${package_dir})

# Says in NAME.pc what the target says to CMake. Paths are relative, so that the prefix can move.
function(cleat_install_pkg_config target)
  string(REPLACE _ - name ${target})
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

  get_property(requires TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM requires REPLACE "^cleat(_|::)" cleat-)
  list(TRANSFORM requires REPLACE "^protobuf::libprotobuf$" protobuf)
  list(JOIN requires ", " requires)
  get_property(definitions TARGET ${target} PROPERTY INTERFACE_COMPILE_DEFINITIONS)
  list(TRANSFORM definitions PREPEND " -D")
  list(JOIN definitions "" definitions)
  get_property(type TARGET ${target} PROPERTY TYPE)
  set(library "")
  if(type STREQUAL SHARED_LIBRARY)
    set(library " -l${target}")
  endif()

  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cleat.pc.in package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

foreach(target ${libraries})
  cleat_install_pkg_config(${target})
endforeach()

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
