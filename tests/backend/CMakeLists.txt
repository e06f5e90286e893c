partita_test(backend_test GLOB *.cc
             LINK partita_backend partita_partition partita_random_graphs)
partita_uses_mlir(backend_test)
add_dependencies(backend_test partita_folder partita_twin)
