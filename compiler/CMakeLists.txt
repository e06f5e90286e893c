add_subdirectory(onnx)
add_subdirectory(hugging_face)

partita_library(partita_compiler LINK partita_onnx partita_hugging_face partita_normalize partita_plan
                partita_train partita_generate partita_pipeline partita_partition partita_backend
                partita_runtime absl::strings)
partita_uses_mlir(partita_compiler)
