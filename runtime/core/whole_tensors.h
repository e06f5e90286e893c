#pragma once

// Whole tensors in a caller's memory, which ranks read and write where they lie.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/checkpoints/overlap.h"
#include "base/tensors/tensor_file.h"
#include "runtime/core/device.h"

namespace partita::runtime {

struct LentTensor {
  LentTensor(std::string name, DType type, Shape shape, std::span<const std::byte> bytes = {})
      : name(std::move(name)), type(type), shape(std::move(shape)), bytes(bytes) {}
  LentTensor(const HostTensor& tensor)
      : LentTensor(tensor.name, tensor.type, tensor.shape, tensor.bytes) {}

  HostTensor copy() const { return {name, type, shape, {bytes.begin(), bytes.end()}}; }

  std::string name;
  DType type;
  Shape shape;
  std::span<const std::byte> bytes;
};

// Room for a call's results, which every rank has.
struct WholeResults {
  std::vector<LentTensor> tensors;
  // Whether it is the same memory on all ranks. If not, they send each other their slices.
  bool isShared = false;

  // Refuses room for anything else.
  void require(const std::vector<LentTensor>& wanted) const;
  std::span<std::byte> room(size_t at) const {
    return {const_cast<std::byte*>(tensors[at].bytes.data()), tensors[at].bytes.size()};
  }
};

// In bytes: where a run of a slice lies in the whole tensor and in the dense slice, and its length.
using RunVisitor = std::function<void(int64_t inWhole, int64_t inSlice, int64_t bytes)>;
// Visits what a slice has of a tensor's first `wholeBytes`.
void forEachRunBelow(const Slice& slice, int64_t width, int64_t wholeBytes,
                     const RunVisitor& visit);

// Whether to copy a slice's runs to or from the device one by one, rather than to pack them first.
bool suitsDirectCopies(Device& device, const Slice& slice);

// The slice where it lies in `whole`, if that is in one piece. Otherwise it is empty.
std::span<const std::byte> pieceOf(const Slice& slice, int64_t width,
                                   std::span<const std::byte> whole);

// These two leave out what lies past the end of `whole`.
void insertSlice(const Slice& slice, int64_t width, const std::byte* dense,
                 std::span<std::byte> whole);
// Collective. Copies a slice of one rank's tensor into the others'.
void spreadSlice(const Ranks& ranks, int from, const Slice& slice, int64_t width,
                 std::span<std::byte> whole);

}  // namespace partita::runtime
