partita_test(base_test LINK partita_base)
