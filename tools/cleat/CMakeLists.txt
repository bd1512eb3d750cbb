file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(cleat_command ${sources})
set_target_properties(cleat_command PROPERTIES OUTPUT_NAME cleat)
target_compile_definitions(cleat_command PRIVATE CLEAT_VERSION="${PROJECT_VERSION}")
# It sees only the public headers, but holds the libraries' code, since the benchmarks reach inside.
target_include_directories(cleat_command SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(cleat_command PRIVATE cleat_bench $<LINK_ONLY:cleat_whole_with_job>
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json protobuf::libprotobuf)
# Nothing here is hot, and CLI11 and nlohmann-json take twice as long to optimise fully.
target_compile_options(cleat_command PRIVATE $<$<CONFIG:Release>:-O1>)

# The tuner uses private headers.
file(GLOB sources CONFIGURE_DEPENDS tune/*.cc)
add_library(cleat_tuner OBJECT ${sources})
add_dependencies(cleat_tuner cleat_protos)
target_include_directories(cleat_tuner PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(cleat_tuner PRIVATE cleat_private)
target_compile_options(cleat_tuner PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(cleat_command PRIVATE cleat_tuner)
