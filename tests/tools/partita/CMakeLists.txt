add_library(broken_all_reduce MODULE broken_all_reduce.cc)
partita_options(broken_all_reduce)
target_link_libraries(broken_all_reduce PRIVATE partita_runtime)  # For its MPI.

partita_test(cli_test MLIR LINK partita_cli partita_compiler partita_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE
  PARTITA_PROGRAM="$<TARGET_FILE:partita>" BROKEN_ALL_REDUCE="$<TARGET_FILE:broken_all_reduce>"
  PARTITA_NVCC="${PARTITA_NVCC}")
add_dependencies(cli_test partita broken_all_reduce)
