add_executable(suite_caller caller.cc)
partita_options(suite_caller)
target_link_libraries(suite_caller PRIVATE Partita::compiler Partita::runtime
                                           nlohmann_json::nlohmann_json)
