partita_test(hugging_face_test GLOB *.cc LINK partita_hugging_face partita_test_support)
partita_uses_mlir(hugging_face_test)
