# The CUDA runtime's library. Include Libraries.cmake first.

# Sets `missing` to what was not found, or to nothing. cuDNN is not among the necessities.
function(partita_find_cuda missing)
  find_program(PARTITA_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(NOT PARTITA_NVCC)
    set(${missing} nvcc PARENT_SCOPE)
    return()
  endif()
  file(REAL_PATH ${PARTITA_NVCC} nvcc)
  get_filename_component(toolkit ${nvcc}/../.. ABSOLUTE)
  set(hints HINTS ${toolkit} ENV NCCL_HOME ENV CUDNN_HOME PATHS /usr/local/cuda)
  foreach(library cudart cublasLt nccl cudnn nvrtc)
    string(REPLACE cudart cuda_runtime header ${library}.h)
    find_library(PARTITA_${library} ${library} ${hints} PATH_SUFFIXES lib64 lib)
    find_path(PARTITA_${library}_INCLUDE ${header} ${hints} PATH_SUFFIXES include)
  endforeach()
  set(absent "")
  foreach(library cudart cublasLt nccl)
    if(NOT PARTITA_${library} OR NOT PARTITA_${library}_INCLUDE)
      list(APPEND absent lib${library})
    endif()
  endforeach()
  list(JOIN absent ", " absent)
  set(${missing} "${absent}" PARENT_SCOPE)
endfunction()

# `root` is where includes start from, `frontend` may hold cuDNN's frontend, `cutlass` may hold
# CUTLASS, and the other arguments are nvcc's flags. Sets PARTITA_CUDA_LIBRARIES to what the library
# must be linked with.
function(partita_add_cuda_runtime root frontend cutlass)
  set(folder ${PARTITA_RUNTIME_DIR}/devices/cuda)
  set(libraries cudart cublasLt nccl)
  partita_runtime_library(partita_runtime_cuda devices/cuda/*.cc devices/cuda/portable/*.cc)

  set(cudnn_sources ${folder}/cudnn_attention.cc ${folder}/cudnn_convolutions.cc)
  # A glob, so that fetching the headers later is noticed.
  file(GLOB frontend_header CONFIGURE_DEPENDS ${frontend}/include/cudnn_frontend.h)
  if(frontend_header AND PARTITA_cudnn AND PARTITA_cudnn_INCLUDE AND PARTITA_nvrtc)
    list(APPEND libraries cudnn nvrtc)
    set(unused ${folder}/cudnn_absent.cc)
    target_include_directories(partita_runtime_cuda SYSTEM PRIVATE ${frontend}/include)
    # Optimising these files would take minutes and speed up only the making of plans.
    set_source_files_properties(${cudnn_sources} PROPERTIES
      COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB
      COMPILE_OPTIONS "-O0;-fvisibility=hidden")
  else()
    set(unused ${cudnn_sources})
    message(STATUS "Without cuDNN and its frontend (third_party/fetch_cudnn_frontend), "
                   "CUDA programs use slower kernels for attention and convolutions")
  endif()
  get_target_property(sources partita_runtime_cuda SOURCES)
  list(REMOVE_ITEM sources ${unused})

  file(GLOB cutlass_header CONFIGURE_DEPENDS ${cutlass}/include/cutlass/cutlass.h)
  if(cutlass_header)
    # With its assertions on, the compiler would make the tensor cores wait for each other.
    set(object ${CMAKE_CURRENT_BINARY_DIR}/hopper_kernels.o)
    partita_compile_cuda(${folder}/cutlass/hopper_kernels.cu ${object} -I${root}
      -isystem ${cutlass}/include -gencode=arch=compute_90a,code=sm_90a -Xfatbin=-compress-all
      -DNDEBUG -Xcompiler=-fvisibility=hidden)
    list(APPEND sources ${object})
  else()
    list(APPEND sources ${folder}/cutlass/absent.cc)
  endif()

  file(GLOB kernels CONFIGURE_DEPENDS ${folder}/portable/*.cu)
  foreach(kernel ${kernels})
    cmake_path(GET kernel STEM name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    partita_compile_cuda(${kernel} ${object} -I${root} ${ARGN})
    list(APPEND sources ${object})
  endforeach()
  set_target_properties(partita_runtime_cuda PROPERTIES SOURCES "${sources}")

  set(files "")
  foreach(library ${libraries})
    list(APPEND files ${PARTITA_${library}})
    target_include_directories(partita_runtime_cuda SYSTEM PRIVATE ${PARTITA_${library}_INCLUDE})
  endforeach()
  target_link_libraries(partita_runtime_cuda PUBLIC partita_runtime ${files})
  set(PARTITA_CUDA_LIBRARIES ${files} PARENT_SCOPE)
endfunction()
