partita_test(clusters_test LINK partita_calibrate_tool)
target_compile_definitions(clusters_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(clusters_test partita)
