#pragma once

#include <cstddef>
#include <cstdint>

namespace partita::runtime {

enum class ThreadBuffer { Operand, RowFactors, Strips, Totals, Count };

// The calling thread's own memory, aligned to a cache line. It keeps its contents until it grows.
std::byte* threadBytes(ThreadBuffer which, int64_t bytes);

template <class T>
T* threadArray(ThreadBuffer which, int64_t count) {
  return reinterpret_cast<T*>(threadBytes(which, count * static_cast<int64_t>(sizeof(T))));
}

}  // namespace partita::runtime
