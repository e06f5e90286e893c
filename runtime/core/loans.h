#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/program/manifest.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// A caller's memory, which one step uses in place of its buffers for inputs and outputs, so that
// nothing is copied. The step asks through ports.h.
class Loans {
 public:
  // `stage` is the manifest of this rank's. All three outlive it.
  Loans(Device& device, const Manifest& stage, std::byte* activations)
      : device_(device), stage_(stage), activations_(activations) {}

  // `memory` is this rank's whole slice, dense and in the program's type. Unless this returns true,
  // the slice must be uploaded.
  bool lendInput(const PlacedTensor& input, std::span<const std::byte> memory);
  // Likewise. Unless `hasFilled` says so after the step, the slice must be downloaded.
  void lendOutput(const PlacedTensor& output, std::span<std::byte> memory);
  bool hasFilled(const PlacedTensor& output) const;
  void clear();

  std::byte* inputAt(int64_t offset, int64_t bytes);
  std::byte* outputAt(int64_t offset, int64_t bytes);

 private:
  struct Loan {
    int64_t offset;
    std::span<std::byte> memory;
    bool isUsed = false;
  };

  bool suits(const PlacedTensor& tensor, std::span<const std::byte> memory) const;

  Device& device_;
  const Manifest& stage_;
  std::byte* activations_;
  std::vector<Loan> inputs_, outputs_;
};

}  // namespace partita::runtime
