set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(toy_program ../core/lookup_main.cc toy_step.cc)
partita_options(toy_program)
target_link_libraries(toy_program PRIVATE partita_runtime partita_runtime_cpu)

add_executable(engine_ranks engine_ranks_main.cc)
partita_options(engine_ranks)
target_link_libraries(engine_ranks PRIVATE partita_embed nlohmann_json::nlohmann_json GTest::gmock)

partita_test(generation_test
  GLOB program_test.cc ragged_batch_test.cc request_test.cc sampling_test.cc scheduler_test.cc
       toy_step.cc
  LINK partita_runtime partita_runtime_cpu)
target_compile_definitions(generation_test PRIVATE TOY_PROGRAM="$<TARGET_FILE:toy_program>")
add_dependencies(generation_test toy_program)

partita_test(compiled_generation_test GLOB compiled_model_test.cc LINK partita_base)
target_compile_definitions(compiled_generation_test PRIVATE
  ENGINE_RANKS="$<TARGET_FILE:engine_ranks>" PARTITA_PROGRAM="$<TARGET_FILE:partita>")
add_dependencies(compiled_generation_test engine_ranks partita)
