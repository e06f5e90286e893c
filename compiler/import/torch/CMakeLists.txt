partita_library(partita_torch GLOB *.cc */*.cc LINK partita_arrays)
partita_uses_mlir(partita_torch)
