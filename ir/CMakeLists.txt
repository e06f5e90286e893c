add_subdirectory(dialect)

partita_library(partita_ir GLOB */*.cc LINK partita_base MLIR LLVM)
target_include_directories(partita_ir SYSTEM PUBLIC
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR})
target_precompile_headers(partita_ir PRIVATE precompiled.h)
add_dependencies(partita_ir partita_tablegen)
