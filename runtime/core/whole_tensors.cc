#include "runtime/core/whole_tensors.h"

#include <algorithm>

#include "base/layout/box_copy.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

bool isOneRun(const Slice& slice) {
  const Shape extents = shapeOf(slice.box);
  size_t dim = 0;
  while (dim < extents.size() && extents[dim] == 1) ++dim;
  while (++dim < extents.size()) {
    if (extents[dim] != slice.factors[dim]) return false;
  }
  return true;
}

}  // namespace

void WholeResults::require(const std::vector<LentTensor>& wanted) const {
  if (tensors.size() != wanted.size()) {
    refuse("the call has room for ", tensors.size(), " results, but gives ", wanted.size());
  }
  for (size_t at = 0; at < wanted.size(); ++at) {
    const auto& [name, type, shape, bytes] = wanted[at];
    if (tensors[at].name == name && tensors[at].type == type && tensors[at].shape == shape)
      continue;
    refuse("the call has no room for ", printable(name), " of ", nameOf(type), toString(shape));
  }
}

void forEachRunBelow(const Slice& slice, int64_t width, int64_t wholeBytes,
                     const RunVisitor& visit) {
  int64_t done = 0;
  forEachRun(slice.factors, slice.box, [&](int64_t first, int64_t count) {
    const int64_t bytes = std::min(count * width, wholeBytes - first * width);
    if (bytes > 0) visit(first * width, done, bytes);
    done += count * width;
  });
}

bool suitsDirectCopies(Device& device, const Slice& slice) {
  return device.stream() == nullptr || isOneRun(slice);
}

std::span<const std::byte> pieceOf(const Slice& slice, int64_t width,
                                   std::span<const std::byte> whole) {
  std::span<const std::byte> piece;
  if (!isOneRun(slice)) return piece;
  forEachRunBelow(slice, width, std::ssize(whole),
                  [&](int64_t inWhole, int64_t /*inSlice*/, int64_t bytes) {
                    if (bytes == slice.count() * width) piece = whole.subspan(inWhole, bytes);
                  });
  return piece;
}

void insertSlice(const Slice& slice, int64_t width, const std::byte* dense,
                 std::span<std::byte> whole) {
  forEachRunBelow(slice, width, std::ssize(whole),
                  [&](int64_t inWhole, int64_t inSlice, int64_t bytes) {
                    std::copy_n(dense + inSlice, bytes, &whole[inWhole]);
                  });
}

void spreadSlice(const Ranks& ranks, int from, const Slice& slice, int64_t width,
                 std::span<std::byte> whole) {
  const auto forEachOwnRun = [&](const RunVisitor& visit) {
    forEachRunBelow(slice, width, std::ssize(whole), visit);
  };
  if (isOneRun(slice)) {
    return forEachOwnRun([&](int64_t inWhole, int64_t /*inSlice*/, int64_t bytes) {
      ranks.broadcast(&whole[inWhole], bytes, from);
    });
  }
  std::vector<std::byte> dense(slice.count() * width);
  if (ranks.rank() == from) {
    forEachOwnRun([&](int64_t inWhole, int64_t inSlice, int64_t bytes) {
      std::copy_n(&whole[inWhole], bytes, &dense[inSlice]);
    });
  }
  ranks.broadcast(dense.data(), std::ssize(dense), from);
  if (ranks.rank() != from) insertSlice(slice, width, dense.data(), whole);
}

}  // namespace partita::runtime
