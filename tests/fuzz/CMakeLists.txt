partita_library(partita_readers GLOB readers.cc
  LINK partita_onnx partita_torch partita_hugging_face partita_adapters partita_formats partita_runtime
       partita_runtime_cpu)
partita_uses_mlir(partita_readers)
target_compile_definitions(partita_readers PRIVATE PARTITA_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")

partita_test(readers_test LINK partita_readers)

partita_library(partita_fuzzer GLOB fuzzer.cc LINK partita_readers)
if(PARTITA_SANITIZE)
  add_executable(fuzzer $<TARGET_OBJECTS:partita_fuzzer>)
  target_link_libraries(fuzzer PRIVATE partita_readers)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # What -fsanitize=fuzzer-no-link adds, which itself rules out the precompiled header.
  set(coverage -fsanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,pc-table)
  foreach(library partita_base partita_formats partita_onnx partita_onnx_format partita_torch
                  partita_hugging_face)
    target_compile_options(${library} PRIVATE ${coverage})
  endforeach()
  file(GLOB readers ${PROJECT_SOURCE_DIR}/strategy/plan/pin.cc
       ${PROJECT_SOURCE_DIR}/runtime/serve/request.cc)
  set_source_files_properties(${readers} TARGET_DIRECTORY partita_strategy partita_runtime
                              PROPERTIES COMPILE_OPTIONS "${coverage}")
endif()
