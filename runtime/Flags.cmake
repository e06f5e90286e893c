# How the runtime and kernels, generated or not, are compiled.

set(PARTITA_RUNTIME_FLAGS -O2 CACHE STRING "How the runtime is optimised, but for its kernels")

# These let loops vectorise without changing any result.
set(PARTITA_CPU_KERNEL_FLAGS
  -O3 -fno-math-errno -fno-trapping-math -fopenmp-simd -ffp-contract=off)

# Compiles `source` to `object` with PARTITA_NVCC; the other arguments are flags. Enabling CMake's
# CUDA language would add seconds to every compiled folder's build.
function(partita_compile_cuda source object)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${PARTITA_NVCC} -std=c++20 -O3 -Xcompiler=-fPIC
            --expt-relaxed-constexpr
            -I${PROJECT_SOURCE_DIR}/include ${ARGN} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d VERBATIM)
endfunction()
