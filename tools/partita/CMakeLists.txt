partita_library(partita_cli
  GLOB arguments.cc values.cc fold_layers.cc table.cc print_*.cc main.cc
  LINK partita_strategy absl::strings CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(partita_cli PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
