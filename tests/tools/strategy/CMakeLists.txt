partita_test(strategy_tool_test LINK partita_formats)
target_compile_definitions(strategy_tool_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(strategy_tool_test partita)
