set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(lookup_program lookup_main.cc lookup_step.cc)
partita_options(lookup_program)
target_link_libraries(lookup_program PRIVATE partita_runtime partita_runtime_cpu)

add_executable(embedding_host ../folder/embedding_host.cc)
partita_options(embedding_host)
target_link_libraries(embedding_host PRIVATE partita_embed)

partita_test(runtime_test LINK partita_twin
  GLOB *_test.cc */*_test.cc ../cli/*_test.cc ../devices/cuda/*_test.cc ../folder/*_test.cc)
target_compile_definitions(runtime_test PRIVATE
  LOOKUP_PROGRAM="$<TARGET_FILE:lookup_program>"
  COMPILER_CACHE="$<$<BOOL:${PARTITA_CCACHE}>:${PARTITA_CCACHE}>")
add_dependencies(runtime_test lookup_program embedding_host partita_folder)

if(TARGET partita_runtime_cuda)
  add_executable(mock_gpu_job
    ../devices/cuda/mock_gpu_job.cc ../devices/mocks/cudart.cc ../devices/mocks/nccl.cc)
  partita_options(mock_gpu_job)
  target_include_directories(mock_gpu_job SYSTEM PRIVATE
    ${PARTITA_cudart_INCLUDE} ${PARTITA_nccl_INCLUDE})
  target_link_libraries(mock_gpu_job PRIVATE partita_runtime_cuda)
  add_dependencies(runtime_test mock_gpu_job)
endif()
