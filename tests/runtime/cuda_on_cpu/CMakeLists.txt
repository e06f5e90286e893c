# Runs CUDA kernels on the CPU. Whatever links partita_twin includes the twin of cuda.cuh.

set(portable ${PROJECT_SOURCE_DIR}/runtime/devices/cuda/portable)
file(GLOB kernels CONFIGURE_DEPENDS ${portable}/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
partita_library(partita_twin
  GLOB context.cc cudnn_stand_in.cc fibers.cc make_device.cc twin_device.cc
       ${portable}/*.cc ${portable}/*.cu
  LINK partita_runtime_cpu)
# An include directory would come after a dependent's own, and so after the real header.
target_compile_options(partita_twin PRIVATE -O2 PUBLIC -iquote${CMAKE_CURRENT_SOURCE_DIR}/include
  -Wno-unknown-pragmas $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

add_library(partita_twin_main OBJECT ${PROJECT_SOURCE_DIR}/runtime/folder/main.cc)
partita_options(partita_twin_main)
add_dependencies(partita_twin partita_twin_main)

get_directory_property(mpi_libraries DIRECTORY ${PROJECT_SOURCE_DIR}/runtime
                       DEFINITION PARTITA_MPI_LIBRARIES)
set(system_libraries ${mpi_libraries} ${PARTITA_DNNL} ${PARTITA_BASE_LIBRARIES})
list(TRANSFORM system_libraries REPLACE "/[^/]*$" "" OUTPUT_VARIABLE system_folders)
list(JOIN PARTITA_SANITIZER_FLAGS " " sanitizer_flags)
configure_file(build_program.in build_program.configured @ONLY)
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/build_program
     INPUT ${CMAKE_CURRENT_BINARY_DIR}/build_program.configured
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                      WORLD_READ WORLD_EXECUTE)

partita_test(twin_test LINK partita_twin)
