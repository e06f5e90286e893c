option(PARTITA_CUDA "Build the CUDA runtime, if the toolkit is found" ON)
set(PARTITA_CUDNN_FRONTEND ${PROJECT_BINARY_DIR}/third_party/cudnn_frontend CACHE PATH
    "cuDNN's C++ frontend, with its headers under include/")
set(PARTITA_CUTLASS ${PROJECT_BINARY_DIR}/third_party/cutlass CACHE PATH
    "CUTLASS, with its headers under include/")

include(Libraries.cmake)
partita_add_cpu_runtime()
target_link_libraries(partita_runtime PRIVATE CLI11::CLI11)
partita_precompile(partita_runtime <nlohmann/json.hpp>)
partita_cold_sources(cli/*.cc train/run_log.cc train/data_mark.cc)

# What a program links to embed compiled folders: Partita::runtime.
partita_library(partita_embed GLOB abi/caller/*.cc LINK MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_include_directories(partita_embed PUBLIC ${PROJECT_SOURCE_DIR}/include)
set_target_properties(partita_embed PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(devices/cuda/Cuda.cmake)
set(missing "PARTITA_CUDA=ON")
if(PARTITA_CUDA)
  partita_find_cuda(missing)
endif()
if(missing)
  message(STATUS "Leaving out the CUDA runtime, which needs ${missing}")
else()
  set(PARTITA_HAS_CUDA ON)
  # Machine code for every generation that Partita runs on, since a driver older than nvcc rejects
  # its PTX. The kernels need nothing newer than compute_80, so they go through the front end once.
  execute_process(COMMAND ${PARTITA_NVCC} --list-gpu-code OUTPUT_VARIABLE listed
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" generations "${listed}")
  list(FILTER generations INCLUDE REGEX "^([89]|[1-9][0-9])0$")
  list(TRANSFORM generations REPLACE "(.+)" "-gencode=arch=compute_80,code=sm_\\1")
  partita_add_cuda_runtime(${PROJECT_SOURCE_DIR} ${PARTITA_CUDNN_FRONTEND} ${PARTITA_CUTLASS}
    ${generations} -gencode=arch=compute_80,code=compute_80 -Xfatbin=-compress-all)
endif()

include(folder/Assemble.cmake)
