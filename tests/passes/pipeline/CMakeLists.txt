partita_test(pipeline_test MLIR GLOB *.cc ../../backend/compiled.cc
             LINK partita_backend partita_test_gradients partita_normalize partita_plan
                  partita_hugging_face)
add_dependencies(pipeline_test partita_folder partita_twin)
