add_executable(api_ranks ranks_main.cc)
partita_options(api_ranks)
set_target_properties(api_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(api_ranks PRIVATE partita_embed GTest::gmock)

partita_test(api_test
  LINK partita_api partita_embed partita_base ${PARTITA_ONNX_PROTO} protobuf::libprotobuf)
target_compile_definitions(api_test PRIVATE
  API_RANKS="$<TARGET_FILE:api_ranks>" CMAKE_PROGRAM="${CMAKE_COMMAND}" ONNX_ML=1 ONNX_NAMESPACE=onnx)
add_dependencies(api_test api_ranks partita_package)

# The package's test builds the examples; this gives them the project's warnings and its linter.
add_library(api_examples OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/cpp/embed.cc ${PROJECT_SOURCE_DIR}/examples/cpp/six_matmul.cc)
partita_options(api_examples)
target_link_libraries(api_examples PRIVATE partita_api partita_embed)
