partita_library(partita_checkpoint_tool
  LINK partita_cli partita_compiler partita_formats nlohmann_json::nlohmann_json)
partita_precompile(partita_checkpoint_tool <nlohmann/json.hpp>)
