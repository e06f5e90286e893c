# A compiled folder's two binaries, around a step that shows what it is given.
add_library(tracing_model SHARED tracing_step.cc)
partita_options(tracing_model)
target_link_libraries(tracing_model PRIVATE partita_runtime partita_runtime_cpu ${CMAKE_DL_LIBS})
target_link_options(tracing_model PRIVATE
  LINKER:--undefined=partitaProgramMain LINKER:--undefined=partitaCall1)
set_target_properties(tracing_model PROPERTIES
  OUTPUT_NAME partita_model LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_executable(tracing_program ${PROJECT_SOURCE_DIR}/runtime/folder/main.cc)
partita_options(tracing_program)
target_link_libraries(tracing_program PRIVATE tracing_model)
set_target_properties(tracing_program PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

add_executable(streaming_host streaming_host.cc)
partita_options(streaming_host)
target_link_libraries(streaming_host PRIVATE partita_embed)

add_library(slow_disk MODULE slow_disk.cc)

partita_test(trainer_test GLOB *_test.cc tracing_folder.cc LINK partita_base)
target_compile_definitions(trainer_test PRIVATE
  TRACING_PROGRAM="$<TARGET_FILE:tracing_program>" TRACING_LIBRARY="$<TARGET_FILE:tracing_model>"
  STREAMING_HOST="$<TARGET_FILE:streaming_host>" SLOW_DISK="$<TARGET_FILE:slow_disk>")
add_dependencies(trainer_test tracing_program streaming_host slow_disk)
