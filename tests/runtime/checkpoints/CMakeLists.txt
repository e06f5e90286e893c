set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(checkpoint_rounds rounds.cc)
partita_options(checkpoint_rounds)
target_link_libraries(checkpoint_rounds PRIVATE partita_runtime partita_runtime_cpu)

partita_test(runtime_checkpoints_test LINK partita_runtime partita_runtime_cpu)
target_compile_definitions(runtime_checkpoints_test PRIVATE
  ROUNDS_PROGRAM="$<TARGET_FILE:checkpoint_rounds>")
add_dependencies(runtime_checkpoints_test checkpoint_rounds)
