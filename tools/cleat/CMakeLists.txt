file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(cleat_command ${sources})
set_target_properties(cleat_command PROPERTIES OUTPUT_NAME cleat)
target_include_directories(cleat_command PRIVATE .)
target_compile_definitions(cleat_command PRIVATE CLEAT_VERSION="${PROJECT_VERSION}")
target_link_libraries(cleat_command PRIVATE cleat_whole CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and CLI11 and nlohmann-json take twice as long to optimise fully.
target_compile_options(cleat_command PRIVATE $<$<CONFIG:Release>:-O1>)
