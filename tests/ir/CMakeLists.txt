partita_test(ir_test MLIR LINK partita_random_graphs)
