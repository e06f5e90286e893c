# For the parser of ONNX's text syntax.
find_library(PARTITA_ONNX onnx REQUIRED)

partita_test(onnx_test MLIR GLOB *.cc LINK partita_onnx partita_normalize partita_train partita_test_support
             ${PARTITA_ONNX})
set_source_files_properties(serialize.cc PROPERTIES
  COMPILE_DEFINITIONS "ONNX_ML=1;ONNX_NAMESPACE=onnx")
