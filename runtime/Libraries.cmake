# The runtime's libraries, for the main build and for a compiled folder that builds from source.
# The includer defines partita_base and partita_options(target).

set(PARTITA_RUNTIME_DIR ${CMAKE_CURRENT_LIST_DIR})
include(${PARTITA_RUNTIME_DIR}/Flags.cmake)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
# The C++ bindings are unused, and another machine's MPI may not have them.
set(PARTITA_MPI_LIBRARIES ${MPI_CXX_LIBRARIES})
list(FILTER PARTITA_MPI_LIBRARIES EXCLUDE REGEX "libmpi_?cxx")
set_target_properties(MPI::MPI_CXX PROPERTIES INTERFACE_LINK_LIBRARIES "${PARTITA_MPI_LIBRARIES}")

function(partita_runtime_library name)
  list(TRANSFORM ARGN PREPEND ${PARTITA_RUNTIME_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  partita_options(${name})
  target_compile_options(${name} PRIVATE ${PARTITA_RUNTIME_FLAGS})
  set_target_properties(${name} PROPERTIES
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/partita)
endfunction()

# It leaves makeDevice to one of the targets' libraries.
partita_runtime_library(partita_runtime
  core/*.cc core/*/*.cc train/*.cc serve/*.cc cli/*.cc abi/model/*.cc resident/*.cc)
target_link_libraries(partita_runtime PUBLIC partita_base MPI::MPI_CXX)

function(partita_add_cpu_runtime)
  find_library(PARTITA_DNNL dnnl)
  find_path(PARTITA_DNNL_INCLUDE dnnl.h)
  if(NOT PARTITA_DNNL OR NOT PARTITA_DNNL_INCLUDE)
    message(FATAL_ERROR "The CPU target needs oneDNN, built for OpenMP. Install libdnnl-dev "
      "(Debian), onednn-devel (Red Hat) or onednn (conda-forge), and give -DCMAKE_PREFIX_PATH if "
      "it is in an unusual place.")
  endif()
  partita_runtime_library(partita_runtime_cpu devices/cpu/*.cc devices/cpu/*/*.cc)
  target_compile_options(partita_runtime_cpu PRIVATE ${PARTITA_CPU_KERNEL_FLAGS})
  target_include_directories(partita_runtime_cpu SYSTEM PRIVATE ${PARTITA_DNNL_INCLUDE})
  target_link_libraries(partita_runtime_cpu PUBLIC partita_runtime ${PARTITA_DNNL} gomp)
endfunction()
