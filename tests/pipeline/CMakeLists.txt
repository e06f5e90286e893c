partita_test(pipeline_test GLOB *.cc ../backend/compiled.cc
             LINK partita_backend partita_test_gradients partita_normalize partita_plan
                  partita_hugging_face)
partita_uses_mlir(pipeline_test)
add_dependencies(pipeline_test partita_folder partita_twin)
