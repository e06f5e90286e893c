partita_test(backend_test MLIR GLOB *.cc kernels/*.cc
             LINK partita_backend partita_partition partita_test_gradients partita_normalize
                  partita_plan partita_onnx partita_hugging_face)
target_compile_definitions(backend_test PRIVATE PARTITA_NVCC="${PARTITA_NVCC}")
add_dependencies(backend_test partita_folder partita_twin)
