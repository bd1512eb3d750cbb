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

# The glue for PyTorch ships as source, and is built against these on its first import.
file(MAKE_DIRECTORY ${package}/include ${package}/lib)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/torch ${package}/torch/glue SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/cleat ${package}/include/cleat SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/libcleat.so ${package}/lib/libcleat.so SYMBOLIC)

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

# Nothing needs this target: it gives clang-tidy the commands that compile the glue.
if(CLEAT_BUILD_TESTS)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "from torch.utils.cpp_extension import include_paths; print(*include_paths(), sep=';', end='')"
    OUTPUT_VARIABLE torch_includes ERROR_QUIET)
endif()
if(torch_includes)
  file(GLOB sources CONFIGURE_DEPENDS torch/*/*.cc)
  add_library(cleat_torch_glue OBJECT EXCLUDE_FROM_ALL ${sources})
  cleat_compile_by_folder(cleat_torch_glue)
  target_include_directories(cleat_torch_glue PRIVATE torch ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(cleat_torch_glue SYSTEM PRIVATE ${torch_includes})
endif()

# A wheel's package is the whole prefix, with the command and the libraries inside it.
if(SKBUILD)
  install(TARGETS cleat_python DESTINATION .)
  install(FILES ${package}/_core.pyi DESTINATION .)
  install(DIRECTORY torch/ DESTINATION torch/glue)
endif()
