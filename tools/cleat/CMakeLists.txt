file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(cleat_command ${sources})
set_target_properties(cleat_command PROPERTIES OUTPUT_NAME cleat)
cleat_compile_by_folder(cleat_command)
# It sees only the public headers, but holds the libraries' code, since the benchmarks reach inside.
target_include_directories(cleat_command SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(cleat_command PRIVATE cleat_bench $<LINK_ONLY:cleat_whole_with_job>
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json protobuf::libprotobuf)
# Nothing here is hot, and CLI11 and nlohmann-json take twice as long to optimise fully.
target_compile_options(cleat_command PRIVATE $<$<CONFIG:Release>:-O1>)
