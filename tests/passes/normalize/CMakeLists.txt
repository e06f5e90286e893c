partita_test(normalize_test MLIR GLOB *.cc
  LINK partita_normalize partita_onnx partita_hugging_face partita_test_support)
