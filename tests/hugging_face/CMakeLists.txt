partita_test(hugging_face_test MLIR GLOB *.cc LINK partita_hugging_face partita_test_support)
