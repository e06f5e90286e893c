partita_library(partita_backend GLOB *.cc graph/*.cc calls/*.cc kernels/*.cc program/*.cc
                LINK partita_ir)
partita_uses_mlir(partita_backend)
