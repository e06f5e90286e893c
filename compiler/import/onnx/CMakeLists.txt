# The file format needs no MLIR, and the rest no protobuf.
partita_library(partita_onnx_format GLOB format/*.cc
  LINK partita_base ${PARTITA_ONNX_PROTO} protobuf::libprotobuf)
target_compile_definitions(partita_onnx_format PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)

partita_library(partita_onnx GLOB *.cc ops/*.cc weights/*.cc
  LINK partita_arrays partita_onnx_format)
partita_uses_mlir(partita_onnx)
