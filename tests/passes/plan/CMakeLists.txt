partita_test(plan_test MLIR GLOB *.cc
  LINK partita_plan partita_hugging_face partita_normalize partita_backend partita_test_gradients)
