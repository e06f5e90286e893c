partita_test(releases_test LINK partita_formats)
target_compile_definitions(releases_test PRIVATE PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(releases_test partita)
