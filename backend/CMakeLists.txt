add_subdirectory(step)

partita_library(partita_backend GLOB *.cc */*.cc LINK partita_ir)
partita_uses_mlir(partita_backend backend/graph/local_graph.h backend/step/dialect.h)
add_dependencies(partita_backend partita_step_tablegen)
