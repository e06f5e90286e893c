partita_test(strategy_test LINK partita_strategy ZLIB::ZLIB)

partita_test(plan_test MLIR GLOB plan/*.cc
  LINK partita_plan partita_hugging_face partita_normalize partita_backend partita_test_gradients)
