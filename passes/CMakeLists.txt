set(LLVM_TARGET_DEFINITIONS passes.td)
mlir_tablegen(passes.h.inc -gen-pass-decls -name Graph -I${PROJECT_SOURCE_DIR} -I${LLVM_INCLUDE_DIR})
add_public_tablegen_target(partita_passes_tablegen)

partita_library(partita_pass_support LINK partita_ir)
partita_uses_mlir(partita_pass_support)
add_dependencies(partita_pass_support partita_passes_tablegen)

foreach(phase normalize plan partition pipeline autodiff generate)
  add_subdirectory(${phase})
endforeach()
