partita_test(checkpoint_programs_test LINK partita_base)
target_compile_definitions(checkpoint_programs_test PRIVATE
  PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(checkpoint_programs_test partita)
