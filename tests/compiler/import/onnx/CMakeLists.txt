# For the parser of ONNX's text syntax.
find_library(PARTITA_ONNX onnx REQUIRED)

partita_test(onnx_test MLIR GLOB *.cc LINK partita_onnx partita_normalize partita_autodiff partita_test_support
             ${PARTITA_ONNX})
set_source_files_properties(serialize.cc PROPERTIES
  COMPILE_DEFINITIONS "ONNX_ML=1;ONNX_NAMESPACE=onnx")
target_compile_definitions(onnx_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
target_link_libraries(onnx_test PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(onnx_test partita_package)
