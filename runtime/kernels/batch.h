#pragma once

namespace partita::kernels {

// Equal kernels on other buffers share a launch, up to this many.
constexpr int kMostInBatch = 32;

// One of their buffers, for each.
template <class T>
struct Each {
  T* at[kMostInBatch];
};

}  // namespace partita::kernels
