add_executable(iopddl_benchmark main.cc instance.cc)
partita_options(iopddl_benchmark)
target_compile_definitions(iopddl_benchmark PRIVATE
  PUBLISHED_COSTS="${CMAKE_CURRENT_SOURCE_DIR}/published_costs.csv")
target_link_libraries(iopddl_benchmark PRIVATE
  partita_strategy nlohmann_json::nlohmann_json ZLIB::ZLIB)
