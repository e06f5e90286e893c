partita_library(partita_test_support GLOB graphs.cc LINK partita_ir GTest::gtest)
partita_uses_mlir(partita_test_support)
target_compile_definitions(partita_test_support PRIVATE
  PARTITA_CASES="${PROJECT_SOURCE_DIR}/tests/cases")
