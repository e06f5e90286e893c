partita_library(partita_test_support GLOB graphs.cc LINK partita_ir GTest::gtest)
partita_uses_mlir(partita_test_support)
target_compile_definitions(partita_test_support PRIVATE
  PARTITA_CASES="${PROJECT_SOURCE_DIR}/tests/cases")

partita_library(partita_random_graphs GLOB op_samples.cc random_*.cc term_pool.cc
  LINK partita_test_support)
partita_uses_mlir(partita_random_graphs)

partita_library(partita_test_gradients GLOB gradients.cc LINK partita_random_graphs partita_autodiff)
partita_uses_mlir(partita_test_gradients)
