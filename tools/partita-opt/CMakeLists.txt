add_executable(partita-opt main.cc pipelines.cc print_outputs.cc)
partita_options(partita-opt)
partita_uses_mlir(partita-opt)
# The precompiled header was built with -fPIC, not -fPIE.
set_target_properties(partita-opt PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(partita-opt PRIVATE -fPIC)
target_link_libraries(partita-opt PRIVATE partita_normalize partita_plan partita_autodiff)
