#pragma once

// All that the kernels use. It is included before a file turns wider vectors on, or the linker
// might give everyone that file's copy of an inline function.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/layout/shape.h"
#include "base/tensors/half.h"
#include "runtime/devices/cpu/strips/strip_kernels.h"
#include "runtime/devices/cpu/strips/thread_buffer.h"
#include "runtime/kernels/attention_cap.h"

namespace partita::runtime {
using ByteTable = int8_t __attribute__((vector_size(16)));
}

// Every function between these two is built for the processor features that the first names.
#define PARTITA_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define PARTITA_BEGIN_TARGET(features) \
  PARTITA_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define PARTITA_END_TARGET PARTITA_PRAGMA(clang attribute pop)
#else
#define PARTITA_BEGIN_TARGET(features) \
  PARTITA_PRAGMA(GCC push_options) PARTITA_PRAGMA(GCC target(features))
#define PARTITA_END_TARGET PARTITA_PRAGMA(GCC pop_options)
#endif

// For the loops over a tile's registers.
#define PARTITA_UNROLLED PARTITA_PRAGMA(GCC unroll 16)
