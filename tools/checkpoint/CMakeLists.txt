partita_library(partita_checkpoint_tool
  LINK partita_cli partita_compiler nlohmann_json::nlohmann_json)
