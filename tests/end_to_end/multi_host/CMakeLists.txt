partita_test(multi_host_test LINK partita_base)
target_compile_definitions(multi_host_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(multi_host_test partita)
