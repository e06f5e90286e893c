add_subdirectory(import/arrays)
add_subdirectory(import/onnx)
add_subdirectory(import/torch)
add_subdirectory(import/hugging_face)
add_subdirectory(import/adapters)

partita_library(partita_compiler GLOB import/*.cc driver/*.cc verify/*.cc
                LINK partita_onnx partita_torch partita_hugging_face partita_adapters
                partita_normalize partita_plan
                partita_autodiff partita_generate partita_pipeline partita_partition partita_backend
                partita_runtime absl::strings)
partita_uses_mlir(partita_compiler)
partita_cold(partita_compiler partita_onnx partita_torch partita_hugging_face partita_adapters)
