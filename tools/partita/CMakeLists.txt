partita_library(partita_cli GLOB arguments.cc commands.cc plan_options.cc fold_layers.cc table.cc
  hub.cc print_*.cc
  LINK partita_formats partita_runtime absl::strings CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(partita_cli PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
partita_precompile(partita_cli <nlohmann/json.hpp> <CLI/CLI.hpp> <absl/status/statusor.h>)
partita_cold(partita_cli)

foreach(subcommand calibrate checkpoint strategy)
  add_subdirectory(${subcommand})
  target_precompile_headers(partita_${subcommand}_tool REUSE_FROM partita_cli)
  partita_cold(partita_${subcommand}_tool)
endforeach()

add_executable(partita main.cc)
partita_options(partita)
target_link_libraries(partita PRIVATE partita_cli partita_checkpoint_tool partita_strategy_tool
                      partita_calibrate_tool partita_compiler)
# Of the runtime it uses only the handling of inputs, so it need not load MPI.
target_link_options(partita PRIVATE LINKER:--as-needed)
# Planning makes many small vectors, and glibc's allocator would take a third of its time.
if(mimalloc_FOUND AND NOT PARTITA_SANITIZE)
  target_link_libraries(partita PRIVATE mimalloc)
endif()
add_dependencies(partita partita_folder)
