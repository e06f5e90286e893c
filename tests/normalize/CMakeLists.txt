partita_test(normalize_test GLOB *.cc
  LINK partita_normalize partita_onnx partita_hugging_face partita_test_support)
partita_uses_mlir(normalize_test)
