partita_library(partita_base GLOB */*.cc LINK nlohmann_json::nlohmann_json ${PARTITA_BASE_LIBRARIES})
target_include_directories(partita_base SYSTEM PRIVATE ${PARTITA_ZIP_INCLUDE} ${PARTITA_DEFLATE_INCLUDE})
partita_precompile(partita_base <nlohmann/json.hpp>)
# Everything depends on this library, so nothing is built against the layers.
add_dependencies(partita_base partita_layers)

# Compiled folders link this very archive.
target_compile_options(partita_base PRIVATE -O2)
partita_cold_sources(checkpoints/adapter_record.cc
                     checkpoints/config.cc checkpoints/json.cc checkpoints/match.cc
                     checkpoints/update.cc program/manifest*.cc program/launch_list.cc
                     program/prediction.cc program/decoding.cc)
set_target_properties(partita_base PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/partita)
