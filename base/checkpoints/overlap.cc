#include "base/checkpoints/overlap.h"

#include <algorithm>

namespace partita {
namespace {

// A slice as the ascending runs that it makes in the whole tensor.
class Runs {
 public:
  explicit Runs(const Slice& slice) {
    // A whole factor joins the one before it, so that the last one's range is a longest run.
    for (size_t dim = 0; dim < slice.factors.size(); ++dim) {
      const int64_t size = slice.factors[dim];
      if (slice.box[dim].size() == size) {
        sizes_.back() *= size;
        box_.back() = {box_.back().begin * size, box_.back().end * size};
      } else {
        sizes_.push_back(size);
        box_.push_back(slice.box[dim]);
      }
    }
    wholeStrides_ = rowMajorStrides(sizes_);
    denseStrides_ = rowMajorStrides(shapeOf(box_));
  }

  // How many of the slice's elements lie before `position` of the whole tensor.
  int64_t countBefore(int64_t position) const {
    int64_t count = 0;
    for (size_t dim = 0; dim < box_.size(); ++dim) {
      const int64_t index = position / wholeStrides_[dim];
      position %= wholeStrides_[dim];
      const Range& range = box_[dim];
      count += (std::clamp(index, range.begin, range.end) - range.begin) * denseStrides_[dim];
      if (index < range.begin || index >= range.end) break;
    }
    return count;
  }

  // The whole tensor's positions from the slice's `element` to the end of its run.
  Range runFrom(int64_t element) const {
    int64_t position = 0, index = 0;
    for (size_t dim = 0; dim < box_.size(); ++dim) {
      index = box_[dim].begin + element / denseStrides_[dim];
      element %= denseStrides_[dim];
      position += index * wholeStrides_[dim];
    }
    return {position, position + box_.back().end - index};
  }

 private:
  Shape sizes_ = {1};
  Box box_ = {{0, 1}};
  Shape wholeStrides_, denseStrides_;
};

}  // namespace

// Whichever slice is behind leaps to where the other is, so elements of neither cost nothing.
void forEachOverlap(const Slice& held, const Slice& wanted, Range part,
                    const std::function<void(const Overlap&)>& visit) {
  const int64_t heldCount = held.count();
  if (heldCount == 0 || part.size() == 0) return;
  const Runs heldRuns(held), wantedRuns(wanted);
  for (int64_t inWanted = part.begin; inWanted < part.end;) {
    const Range wantedRun = wantedRuns.runFrom(inWanted);
    const int64_t inHeld = heldRuns.countBefore(wantedRun.begin);
    if (inHeld == heldCount) return;
    const Range heldRun = heldRuns.runFrom(inHeld);
    if (heldRun.begin > wantedRun.begin) {
      inWanted = wantedRuns.countBefore(heldRun.begin);
      continue;
    }
    const int64_t count = std::min({heldRun.size(), wantedRun.size(), part.end - inWanted});
    visit({inHeld, inWanted, count});
    inWanted += count;
  }
}

}  // namespace partita
