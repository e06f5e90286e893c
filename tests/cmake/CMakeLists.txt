partita_test(layers_test LINK partita_base)
target_compile_definitions(layers_test PRIVATE CMAKE_PROGRAM="${CMAKE_COMMAND}")
