partita_library(partita_base LINK nlohmann_json::nlohmann_json ZLIB::ZLIB)
