set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(checkpoint_rounds rounds.cc)
partita_options(checkpoint_rounds)
target_link_libraries(checkpoint_rounds PRIVATE partita_runtime partita_runtime_cpu)

partita_test(weight_checkpoints_test
  GLOB config_test.cc format_test.cc loading_test.cc saving_test.cc
  LINK partita_runtime partita_runtime_cpu)
target_compile_definitions(weight_checkpoints_test PRIVATE
  ROUNDS_PROGRAM="$<TARGET_FILE:checkpoint_rounds>")
add_dependencies(weight_checkpoints_test checkpoint_rounds)

partita_test(checkpoint_tool_test GLOB convert_test.cc tool_test.cc LINK partita_checkpoint_tool)

partita_test(checkpoint_programs_test GLOB folders_test.cc programs_test.cc LINK partita_base)
target_compile_definitions(checkpoint_programs_test PRIVATE
  PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(checkpoint_programs_test partita)
