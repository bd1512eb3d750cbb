file(READ precision.cl kernels)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS precision.cl)
file(CONFIGURE OUTPUT precision.cl.inc CONTENT "R\"embedded(@kernels@)embedded\"\n" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(cleat_bench OBJECT ${sources})
cleat_compile_by_folder(cleat_bench)
add_dependencies(cleat_bench cleat_protos)
target_include_directories(cleat_bench PUBLIC . ${PROJECT_SOURCE_DIR}/include PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cleat_bench PRIVATE cleat_private)
# What is timed lies in the library.
target_compile_options(cleat_bench PRIVATE $<$<CONFIG:Release>:-O1>)
