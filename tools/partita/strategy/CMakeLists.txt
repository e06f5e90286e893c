add_subdirectory(report)

partita_library(partita_strategy_tool LINK partita_cli partita_formats partita_report)
partita_precompile(partita_strategy_tool <nlohmann/json.hpp>)
