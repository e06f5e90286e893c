add_library(partita_selftest OBJECT
  main.cc check.cc product_checks.cc attention_cases.cc attention_checks.cc
  attention_gradient_checks.cc sampling_checks.cc paged_checks.cc scatter_checks.cc expert_cases.cc
  sorting_checks.cc recurrent_checks.cc convolution_checks.cc
  routing_checks.cc grouped_checks.cc narrow_checks.cc collective_checks.cc pipeline_checks.cc)
partita_options(partita_selftest)
target_link_libraries(partita_selftest PUBLIC partita_runtime)

# The checks, on the device that `library` or the other arguments (sources) make.
function(partita_selftest name folder library)
  add_executable(${name} ${ARGN})
  partita_options(${name})
  target_link_libraries(${name} PRIVATE partita_selftest ${library})
  # In a bundle, the libraries that a machine may lack lie beside it.
  set_target_properties(${name} PROPERTIES BUILD_RPATH $ORIGIN
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${folder})
endfunction()

set_source_files_properties(paged_route.cu sequence_routes.cu PROPERTIES LANGUAGE CXX)
add_library(partita_cpu_routes OBJECT cpu_routes.cc paged_route.cu sequence_routes.cu)
partita_options(partita_cpu_routes)
target_compile_definitions(partita_cpu_routes PRIVATE PARTITA_CPU_KERNELS)
target_compile_options(partita_cpu_routes PRIVATE -O2 -fopenmp-simd)
partita_selftest(cpu_selftest bin "partita_cpu_routes;partita_runtime_cpu")
partita_selftest(short_messages_selftest bin "partita_cpu_routes;partita_runtime_cpu"
  short_messages.cc)

set_source_files_properties(cuda_routes.cu PROPERTIES LANGUAGE CXX)
add_library(partita_twin_routes OBJECT cuda_routes.cu paged_route.cu sequence_routes.cu)
partita_options(partita_twin_routes)
target_link_libraries(partita_twin_routes PRIVATE partita_twin)
target_compile_options(partita_twin_routes PRIVATE -O1)
partita_selftest(twin_selftest bin "partita_twin_routes;partita_twin")

if(TARGET partita_runtime_cuda)
  # Tensor-core kernels are built only where every architecture has them.
  set(routes ${CMAKE_CURRENT_BINARY_DIR}/cuda_routes.o)
  partita_compile_cuda(${CMAKE_CURRENT_SOURCE_DIR}/cuda_routes.cu ${routes} -I${PROJECT_SOURCE_DIR}
    -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_80,code=sm_90)
  set(paged ${CMAKE_CURRENT_BINARY_DIR}/paged_route.o)
  partita_compile_cuda(${CMAKE_CURRENT_SOURCE_DIR}/paged_route.cu ${paged} -I${PROJECT_SOURCE_DIR}
    -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_90,code=sm_90)
  set(sequences ${CMAKE_CURRENT_BINARY_DIR}/sequence_routes.o)
  partita_compile_cuda(${CMAKE_CURRENT_SOURCE_DIR}/sequence_routes.cu ${sequences}
    -I${PROJECT_SOURCE_DIR} -gencode=arch=compute_80,code=compute_80
    -gencode=arch=compute_90,code=sm_90)
  partita_selftest(gpu_selftest gpu partita_runtime_cuda ${routes} ${paged} ${sequences})

  # The CUDA runtime's own archive, with stand-ins for its kernels and for what needs a GPU.
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/devices/cuda/portable/*.cu)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  partita_selftest(mock_gpu_selftest bin "partita_twin_routes;partita_runtime_cuda;partita_twin"
    ${kernels} mocks/cublas.cc mocks/cudart.cc mocks/cudnn.cc mocks/cutlass.cc mocks/nccl.cc)
  target_include_directories(mock_gpu_selftest SYSTEM PRIVATE
    ${PARTITA_cudart_INCLUDE} ${PARTITA_cublasLt_INCLUDE} ${PARTITA_nccl_INCLUDE})
  target_compile_options(mock_gpu_selftest PRIVATE -O2)
endif()

partita_test(device_test LINK partita_base)
add_dependencies(device_test cpu_selftest short_messages_selftest twin_selftest)
if(TARGET mock_gpu_selftest)
  add_dependencies(device_test mock_gpu_selftest)
  target_compile_definitions(device_test PRIVATE PARTITA_HAS_CUDA)
endif()
