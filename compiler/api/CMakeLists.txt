# The one library that users link. It is shared, so that MLIR and protobuf stay its own affair.
add_library(partita_api SHARED experts.cc graph.cc model.cc plan.cc run.cc)
partita_options(partita_api)
partita_uses_mlir(partita_api)
partita_cold(partita_api)
target_include_directories(partita_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(partita_api PRIVATE PARTITA_INTERNAL)
target_link_libraries(partita_api PRIVATE partita_compiler PUBLIC absl::statusor)
# Of the runtime it uses nothing that needs MPI.
target_link_options(partita_api PRIVATE
  LINKER:--as-needed LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Options structs grow, so a program is built again for each release.
set_target_properties(partita_api PROPERTIES
  OUTPUT_NAME partita
  SOVERSION ${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(partita_api partita_folder)
