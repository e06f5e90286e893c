set(LLVM_TARGET_DEFINITIONS passes.td)
mlir_tablegen(passes.h.inc -gen-pass-decls -name Tool -I${PROJECT_SOURCE_DIR} -I${LLVM_INCLUDE_DIR})
add_public_tablegen_target(partita_opt_tablegen)

add_executable(partita-opt main.cc interpret.cc plan.cc)
add_dependencies(partita-opt partita_opt_tablegen)
partita_options(partita-opt)
partita_uses_mlir(partita-opt)
# The precompiled header was built with -fPIC, not -fPIE.
set_target_properties(partita-opt PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(partita-opt PRIVATE -fPIC)
target_link_libraries(partita-opt PRIVATE partita_normalize partita_plan partita_autodiff
  partita_generate partita_backend)
