#pragma once

#include <cstddef>

#include "runtime/kernels/math.h"

namespace partita::kernels {

// The widest access, up to 16 bytes, into which `bytes` divides.
constexpr size_t accessWidth(size_t bytes) { return bytes % 16 == 0 ? 16 : bytes & (~bytes + 1); }

// Neighbouring elements that a thread loads or stores at once.
template <class T, int N>
struct alignas(accessWidth(sizeof(T) * N)) Vector {
  T elements[N];

  PARTITA_INLINE T& operator[](int index) { return elements[index]; }
  PARTITA_INLINE const T& operator[](int index) const { return elements[index]; }
};

}  // namespace partita::kernels
