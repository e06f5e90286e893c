partita_test(ir_test LINK partita_random_graphs)
partita_uses_mlir(ir_test)
