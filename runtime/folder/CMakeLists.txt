# Builds a compiled model:
#   cmake -S . -B build && cmake --build build && cp build/program build/libpartita_model.so .
# The two files must lie beside program.json.

cmake_minimum_required(VERSION 3.22)

set(PARTITA_PREBUILT "" CACHE PATH "Partita's lib/partita, to link instead of building runtime/")
set(PARTITA_CPU_FLAGS "$ENV{PARTITA_CPU_FLAGS}" CACHE STRING
    "The one processor that CPU kernels are built for, such as -march=native")

if(PARTITA_PREBUILT)
  # Partita's own build has tried this machine's compilers, and doing so again is slow.
  set(CMAKE_CXX_COMPILER_FORCED ON)
endif()
project(PartitaModel LANGUAGES CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
include(${PROJECT_SOURCE_DIR}/settings.cmake)
include(${runtime}/runtime/Flags.cmake)
if(NOT PARTITA_TARGET MATCHES "^(cpu|cuda)$")
  message(FATAL_ERROR "settings.cmake: PARTITA_TARGET is '${PARTITA_TARGET}', not cpu or cuda")
endif()

function(partita_options target)
  target_include_directories(${target} PRIVATE ${runtime} ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE -std=c++20)
endfunction()

# The folder carries copies of libzip and libdeflate, for machines that lack them.
set(carried_rpath $ORIGIN/runtime/third_party/lib)

# Sets PARTITA_<name> to this machine's library, or else to the folder's copy.
function(partita_find_library name function)
  find_library(PARTITA_${name} ${name} PATHS ${runtime}/third_party/lib)
  set(CMAKE_REQUIRED_LIBRARIES ${PARTITA_${name}})
  set(CMAKE_REQUIRED_INCLUDES ${runtime}/third_party)
  if(PARTITA_${name})
    include(CheckCXXSymbolExists)
    check_cxx_symbol_exists(${function} "zip.h;libdeflate.h" PARTITA_${name}_LINKS)
  endif()
  if(NOT PARTITA_${name}_LINKS)
    set(found ${PARTITA_${name}})
    unset(PARTITA_${name} CACHE)
    unset(PARTITA_${name}_LINKS CACHE)
    message(FATAL_ERROR "This machine needs a lib${name} that has ${function}, and cannot link "
      "${found}. Install lib${name}-dev (Debian), lib${name}-devel (Red Hat) or lib${name} "
      "(conda-forge), and give -DCMAKE_PREFIX_PATH if it is in an unusual place.")
  endif()
  cmake_path(IS_PREFIX runtime ${PARTITA_${name}} is_carried)
  if(is_carried)
    set(model_rpath ${carried_rpath} PARENT_SCOPE)
  endif()
endfunction()

if(PARTITA_PREBUILT)
  include(${PARTITA_PREBUILT}/Prebuilt.cmake)
  set(model_rpath ${carried_rpath})
else()
  partita_find_library(zip zip_file_set_dostime)
  partita_find_library(deflate libdeflate_crc32)
  file(GLOB base_sources ${runtime}/base/*/*.cc)
  add_library(partita_base STATIC ${base_sources})
  partita_options(partita_base)
  target_compile_options(partita_base PRIVATE ${PARTITA_RUNTIME_FLAGS})
  target_include_directories(partita_base SYSTEM PUBLIC ${runtime}/third_party)
  target_link_libraries(partita_base PUBLIC ${PARTITA_zip} ${PARTITA_deflate})
  include(${runtime}/runtime/Libraries.cmake)
  if(PARTITA_TARGET STREQUAL "cpu")
    partita_add_cpu_runtime()
  else()
    include(${runtime}/runtime/devices/cuda/Cuda.cmake)
    partita_find_cuda(missing)
    if(missing)
      message(FATAL_ERROR "The CUDA target needs ${missing}")
    endif()
    # CUTLASS takes over a minute to build, and serves only expert layers on sm_90.
    set(cutlass ${PROJECT_BINARY_DIR}/cutlass)
    set(packed ${runtime}/third_party/cutlass.tar.zst)
    file(STRINGS ${PROJECT_SOURCE_DIR}/step.cu has_experts REGEX "experts\\(\\)"
         LIMIT_COUNT 1)
    if(has_experts AND PARTITA_CUDA_ARCH MATCHES "^90" AND EXISTS ${packed})
      file(ARCHIVE_EXTRACT INPUT ${packed} DESTINATION ${cutlass})
    endif()
    partita_add_cuda_runtime(${runtime} ${runtime}/third_party/cudnn_frontend ${cutlass}
                             -arch=sm_${PARTITA_CUDA_ARCH})
  endif()
endif()
if(NOT TARGET partita_runtime_${PARTITA_TARGET})
  message(FATAL_ERROR "${PARTITA_PREBUILT} was built without the ${PARTITA_TARGET} runtime")
endif()

# The other arguments are flags.
function(partita_add_cpu_step name)
  add_library(${name} OBJECT step.cc)
  partita_options(${name})
  target_compile_options(${name} PRIVATE ${PARTITA_CPU_KERNEL_FLAGS} ${ARGN})
endfunction()

if(PARTITA_TARGET STREQUAL "cpu" AND NOT PARTITA_CPU_FLAGS AND
   CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  partita_add_cpu_step(baseline_step -O1 -DrunStep=runBaselineStep)
  partita_add_cpu_step(wide_step -march=x86-64-v3 -DrunStep=runWideStep
                       $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  # Its copies of inline functions become its own, or the linker would give them to other code.
  add_custom_command(OUTPUT wide_step.o DEPENDS wide_step $<TARGET_OBJECTS:wide_step> VERBATIM
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group
            --keep-global-symbol=_ZN7partita7runtime11runWideStepERNS0_4StepE
            $<TARGET_OBJECTS:wide_step> wide_step.o)
  add_library(partita_model SHARED ${runtime}/runtime/folder/choose_step.cc
              $<TARGET_OBJECTS:baseline_step> ${PROJECT_BINARY_DIR}/wide_step.o)
  partita_options(partita_model)
elseif(PARTITA_TARGET STREQUAL "cpu")
  separate_arguments(processor_flags UNIX_COMMAND "${PARTITA_CPU_FLAGS}")
  partita_add_cpu_step(step ${processor_flags})
  add_library(partita_model SHARED $<TARGET_OBJECTS:step>)
  set_target_properties(partita_model PROPERTIES LINKER_LANGUAGE CXX)
else()
  partita_compile_cuda(${PROJECT_SOURCE_DIR}/step.cu ${PROJECT_BINARY_DIR}/step.o
                       -arch=sm_${PARTITA_CUDA_ARCH} -I${runtime})
  add_library(partita_model SHARED ${PROJECT_BINARY_DIR}/step.o)
  set_target_properties(partita_model PROPERTIES LINKER_LANGUAGE CXX)
endif()
set_target_properties(partita_model PROPERTIES BUILD_RPATH "${model_rpath}")
# The step calls little of the runtime, so the linker is told what else to keep.
target_link_options(partita_model PRIVATE
  LINKER:--undefined=partitaProgramMain LINKER:--undefined=partitaCall1 LINKER:--no-undefined)
# A process may hold several models, so each binds to its own step and runtime. The copy has a path
# that no option's syntax can misread.
configure_file(${runtime}/runtime/folder/exports.map exports.map COPYONLY)
target_link_options(partita_model PRIVATE LINKER:-Bsymbolic LINKER:--version-script=exports.map)
target_link_libraries(partita_model PRIVATE partita_runtime partita_runtime_${PARTITA_TARGET})

add_executable(program ${runtime}/runtime/folder/main.cc)
partita_options(program)
if(PARTITA_TARGET STREQUAL "cpu")
  target_compile_definitions(program PRIVATE PARTITA_USES_OPENMP)
endif()
target_link_libraries(program PRIVATE partita_model)
set_target_properties(program PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
