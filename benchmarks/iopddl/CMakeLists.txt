add_executable(iopddl_benchmark main.cc instance.cc)
partita_options(iopddl_benchmark)
target_link_libraries(iopddl_benchmark PRIVATE
  partita_strategy nlohmann_json::nlohmann_json ZLIB::ZLIB)
