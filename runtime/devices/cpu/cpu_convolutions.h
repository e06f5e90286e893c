#pragma once

#include <memory>

#include "runtime/core/convolution_calls.h"

namespace partita::runtime {

// Convolutions are oneDNN's. Its pools drop NaNs and have no unequal windows, so those are not.
class CpuConvolutions : public ConvolutionCalls {
 public:
  CpuConvolutions();
  ~CpuConvolutions() override;

  void convolve(const Convolution& problem, const void* a, const void* b, void* out) override;
  void pool(const Pool& problem, const void* in, const void* compared, void* out) override;

 private:
  class Library;
  std::unique_ptr<Library> library_;
};

}  // namespace partita::runtime
