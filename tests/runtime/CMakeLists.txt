set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(lookup_program lookup_main.cc lookup_step.cc)
partita_options(lookup_program)
target_link_libraries(lookup_program PRIVATE partita_runtime partita_runtime_cpu)

partita_test(runtime_test LINK partita_twin)
target_compile_definitions(runtime_test PRIVATE
  LOOKUP_PROGRAM="$<TARGET_FILE:lookup_program>"
  COMPILER_CACHE="$<$<BOOL:${PARTITA_CCACHE}>:${PARTITA_CCACHE}>")
add_dependencies(runtime_test lookup_program partita_folder)
