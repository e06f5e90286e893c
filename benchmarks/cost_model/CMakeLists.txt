add_executable(cost_model_tables tables.cc)
partita_options(cost_model_tables)
target_link_libraries(cost_model_tables PRIVATE partita_strategy absl::strings)
target_compile_definitions(cost_model_tables PRIVATE
  MEASURED_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/measured")
set_target_properties(cost_model_tables PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks/bin)
