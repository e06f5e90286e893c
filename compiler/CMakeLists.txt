add_subdirectory(onnx)
add_subdirectory(hugging_face)

partita_library(partita_compiler LINK partita_pass_support partita_strategy partita_runtime absl::strings)
partita_uses_mlir(partita_compiler)
