#include "runtime/core/loans.h"

#include <algorithm>

#include "base/program/loans.h"
#include "runtime/core/ports.h"
#include "runtime/core/rank_step.h"

namespace partita::runtime {

bool Loans::suits(const PlacedTensor& tensor, std::span<const std::byte> memory) const {
  // A vectorised sum may take its terms in another order from another alignment.
  constexpr uintptr_t kAlignment = 64;
  if (device_.stream() != nullptr || std::ssize(memory) < kLeastLentBytes ||
      reinterpret_cast<uintptr_t>(memory.data()) % kAlignment != 0) {
    return false;
  }
  // One buffer may be several outputs, or an input and an output.
  const auto sharesIt = [&](const auto& port) { return port.tensor.offset == tensor.offset; };
  return std::ranges::count_if(stage_.inputs, sharesIt) +
             std::ranges::count_if(stage_.outputs, sharesIt) ==
         1;
}

bool Loans::lendInput(const PlacedTensor& input, std::span<const std::byte> memory) {
  if (!suits(input, memory)) return false;
  inputs_.push_back({input.offset, {const_cast<std::byte*>(memory.data()), memory.size()}});
  return true;
}

void Loans::lendOutput(const PlacedTensor& output, std::span<std::byte> memory) {
  if (suits(output, memory)) outputs_.push_back({output.offset, memory});
}

bool Loans::hasFilled(const PlacedTensor& output) const {
  const auto loan = std::ranges::find(outputs_, output.offset, &Loan::offset);
  return loan != outputs_.end() && loan->isUsed;
}

void Loans::clear() {
  inputs_.clear();
  outputs_.clear();
}

// A buffer is as large as the largest rank's slice, and a step may touch all of it.
std::byte* Loans::inputAt(int64_t offset, int64_t bytes) {
  const auto loan = std::ranges::find(inputs_, offset, &Loan::offset);
  if (loan != inputs_.end()) {
    if (std::ssize(loan->memory) >= bytes) return loan->memory.data();
    device_.upload(activations_ + offset, loan->memory.data(), std::ssize(loan->memory));
    inputs_.erase(loan);
  }
  return activations_ + offset;
}

std::byte* Loans::outputAt(int64_t offset, int64_t bytes) {
  const auto loan = std::ranges::find(outputs_, offset, &Loan::offset);
  if (loan == outputs_.end() || std::ssize(loan->memory) < bytes) return activations_ + offset;
  loan->isUsed = true;
  return loan->memory.data();
}

void* inputAt(Step& step, int64_t offset, int64_t bytes) {
  return static_cast<RankStep&>(step).loans().inputAt(offset, bytes);
}

void* outputAt(Step& step, int64_t offset, int64_t bytes) {
  return static_cast<RankStep&>(step).loans().outputAt(offset, bytes);
}

}  // namespace partita::runtime
