partita_test(decoder_test MLIR GLOB *.cc ../../compiler/import/hugging_face/model_folder.cc
             LINK partita_compiler partita_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(decoder_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(decoder_test partita partita_twin)
