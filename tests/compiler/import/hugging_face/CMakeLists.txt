partita_test(hugging_face_test MLIR GLOB *.cc ../../../passes/pipeline/support.cc
             LINK partita_compiler partita_test_gradients nlohmann_json::nlohmann_json)
target_compile_definitions(hugging_face_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(hugging_face_test partita)
