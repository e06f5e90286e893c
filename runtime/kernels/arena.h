#pragma once

#include <cstddef>
#include <cstdint>

namespace partita::kernels {

// One of a step's two blocks of memory.
struct Arena {
  std::byte* base;

  template <class T>
  T* at(int64_t offset) const {
    return reinterpret_cast<T*>(base + offset);
  }
};

}  // namespace partita::kernels
