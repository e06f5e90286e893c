partita_library(partita_base LINK nlohmann_json::nlohmann_json ZLIB::ZLIB)

# Compiled folders link this very archive.
target_compile_options(partita_base PRIVATE -O2)
set_target_properties(partita_base PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/partita)
