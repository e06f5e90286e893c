set(jobs ${PROJECT_SOURCE_DIR}/tests/passes/plan)
add_executable(search_drift EXCLUDE_FROM_ALL drift.cc ${jobs}/random_jobs.cc ${jobs}/support.cc)
partita_options(search_drift)
partita_uses_mlir(search_drift)
# The precompiled header was built with -fPIC, not -fPIE.
target_compile_options(search_drift PRIVATE -fPIC)
set_target_properties(search_drift PROPERTIES POSITION_INDEPENDENT_CODE OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks/bin)
target_link_libraries(search_drift PRIVATE
  partita_plan partita_hugging_face partita_normalize partita_test_gradients GTest::gmock)
