partita_test(solver_test LINK partita_strategy)
