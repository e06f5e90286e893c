#include "runtime/serve/step_input.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/layout/shape.h"
#include "base/support/error.h"

namespace partita::runtime {
namespace {

using Descriptor = v1::RaggedBatch::Descriptor;

static_assert(sizeof(Draw) == kSamplingWords * sizeof(int32_t));
static_assert(sizeof(Descriptor) == sizeof(BatchSequence) &&
              offsetof(Descriptor, start) == offsetof(BatchSequence, start) &&
              offsetof(Descriptor, length) == offsetof(BatchSequence, length) &&
              offsetof(Descriptor, seen) == offsetof(BatchSequence, seen) &&
              offsetof(Descriptor, reserved) == offsetof(BatchSequence, firstPage));

template <class... Sections>
void zeroBetween(int64_t begin, int64_t end, const Sections&... sections) {
  (std::ranges::fill(sections.subspan(begin, end - begin), typename Sections::value_type{}), ...);
}

}  // namespace

int64_t bucketOf(int64_t count, int64_t limit) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
  return std::min(limit, roundUp(count, power / (count <= 32 ? 1 : count <= 128 ? 4 : 8)));
}

StepInput::StepInput(const ProgramGeneration& limits, int32_t* words)
    : layout_(limits.batchLayout()),
      words_(words),
      storage_{section<int32_t>(layout_.tokenIds, limits.maxBatchTokens),
               section<int32_t>(layout_.tokenSequences, limits.maxBatchTokens),
               section<Descriptor>(layout_.sequences, limits.maxSequences),
               section<v1::RaggedBatch::Totals>(layout_.totals, 1).data()},
      positions_(section<int32_t>(layout_.positions, limits.maxBatchTokens)),
      lastTokens_(section<int32_t>(layout_.lastTokens, limits.maxSequences)),
      pages_(section<int32_t>(layout_.pages, layout_.words - layout_.pages)),
      draws_(section<Draw>(layout_.sampling, limits.maxSequences)),
      batch_(storage_) {}

void StepInput::clear() {
  batch_.clear();
  pageCount_ = 0;
}

void StepInput::insert(int64_t id, std::span<const int32_t> tokens, int64_t seen,
                       std::span<const int32_t> pages, const Draw& draw) {
  const int64_t start = batch_.tokenCount(), place = batch_.sequenceCount();
  if (pageCount_ + pages.size() > pages_.size() ||
      !batch_.insert(id, tokens, static_cast<int32_t>(seen))) {
    fail("the batch has no room for ", tokens.size(), " more tokens");
  }
  std::iota(positions_.begin() + start, positions_.begin() + batch_.tokenCount(), seen);
  lastTokens_[place] = static_cast<int32_t>(batch_.tokenCount() - 1);
  draws_[place] = draw;
  storage_.descriptors[place].reserved = pageCount_;
  std::ranges::copy(pages, pages_.begin() + pageCount_);
  pageCount_ += static_cast<int32_t>(pages.size());
}

BatchExtents StepInput::finalize(bool roundsUp) {
  batch_.finalize();
  const int64_t tokens = batch_.tokenCount(), sequences = batch_.sequenceCount();
  BatchExtents extents = {tokens, sequences, tokens > sequences};
  if (!roundsUp) return extents;
  extents.tokens = bucketOf(tokens, batch_.maxTokens());
  extents.sequences = bucketOf(sequences, batch_.maxSequences());
  zeroBetween(tokens, extents.tokens, storage_.tokenIds, storage_.tokenSequences, positions_);
  zeroBetween(sequences, extents.sequences, storage_.descriptors, lastTokens_, draws_);
  return extents;
}

std::span<const std::byte> StepInput::usedBytes() const {
  return std::as_bytes(section<int32_t>(0, layout_.pages + pageCount_));
}

}  // namespace partita::runtime
