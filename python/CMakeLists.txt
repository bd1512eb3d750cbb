find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

# The build tree has a whole package too, for PYTHONPATH: links to the sources, beside the module.
set(package ${CMAKE_CURRENT_BINARY_DIR}/cleat)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cleat cleat/*.py cleat/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/cleat/${file} ${package}/${file} SYMBOLIC)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS core/*.cc)
nanobind_add_module(cleat_python NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN cleat ${sources})
cleat_compile_by_folder(cleat_python)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_options(cleat_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(cleat_python PRIVATE cleat::nn cleat::dist cleat::job cleat::proto)
set_target_properties(cleat_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

nanobind_add_stub(cleat_python_stub MODULE cleat._core OUTPUT ${package}/_core.pyi INCLUDE_PRIVATE
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS cleat_python)

# A wheel's package is the whole prefix, with the command and the libraries inside it.
if(SKBUILD)
  install(TARGETS cleat_python DESTINATION .)
  install(FILES ${package}/_core.pyi DESTINATION .)
endif()
