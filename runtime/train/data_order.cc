#include "runtime/train/data_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/support/error.h"
#include "runtime/core/random.h"

namespace partita::runtime {
namespace {

// A Feistel network permutes a power of four, and is applied again until it lands below `size`.
int64_t permute(int64_t index, int64_t size, const RandomStream& stream) {
  constexpr int kRounds = 8;
  // Narrower halves would favour some orders.
  constexpr int kLeastHalf = 3;
  const int half =
      std::max(kLeastHalf, (static_cast<int>(std::bit_width(static_cast<uint64_t>(size))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half, right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t noise = stream.bitsAt(static_cast<int64_t>(right * kRounds + round));
      left = std::exchange(right, (left + noise) & mask);
    }
    value = left << half | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

// Adds the elements `part` of `runs`, which count as lying end to end.
void appendPart(const std::vector<Range>& runs, Range part, std::vector<Range>& to) {
  for (auto run = runs.begin(); run != runs.end() && part.end > 0; ++run) {
    const Range piece = {run->begin + std::max<int64_t>(part.begin, 0),
                         run->begin + std::min(part.end, run->size())};
    part = {part.begin - run->size(), part.end - run->size()};
    if (piece.begin >= piece.end) continue;
    if (to.empty() || to.back().end != piece.begin) to.push_back({piece.begin, piece.begin});
    to.back().end = piece.end;
  }
}

// Among the order's runs. What does not fill a block stays at the end.
int64_t shuffled(const EpochOrder& order, uint64_t epochKey, int64_t place) {
  const int64_t block = place / order.block;
  int64_t first = 0;
  for (const int64_t size : order.sizes) {
    const int64_t end = size / order.block;
    if (block < end) {
      const RandomStream stream(epochKey, first == 0 ? "order" : concat("order from ", first));
      return (first + permute(block - first, end - first, stream)) * order.block +
             place % order.block;
    }
    first = end;
  }
  return place;
}

}  // namespace

EpochOrder EpochOrder::in(const std::vector<Range>& former, int64_t examples) const {
  EpochOrder order{.seed = seed, .block = block, .sizes = sizes};
  for (const Range& run : runs) appendPart(former, run, order.runs);
  std::vector<Range> known = former;
  std::ranges::sort(known, {}, &Range::begin);
  known.push_back({examples, examples});
  int64_t next = 0;
  for (const Range& run : known) {
    appendPart({{0, examples}}, {next, run.begin}, order.runs);
    next = run.end;
  }
  if (examples > sizes.back()) order.sizes.push_back(examples);
  return order;
}

EpochOrder DataOrder::orderOf(int64_t epoch) const {
  if (begun && epoch == begunEpoch) return *begun;
  return {shuffleSeed, block, {{0, examples}}, {examples}};
}

int64_t DataOrder::stepsInEpoch(int64_t taken) const {
  const int64_t left = std::max<int64_t>(examples - taken, 0);
  return dropsShortBatch ? left / perStep : ceilDiv(left, perStep);
}

std::optional<Stretch> DataOrder::stretchFrom(DataPosition position, int64_t mostSteps) const {
  if (stepsInEpoch(position.taken) == 0) position = {position.epoch + 1, 0};
  const int64_t steps = std::min(stepsInEpoch(position.taken), mostSteps);
  if (steps <= 0 || position.epoch >= epochs) return std::nullopt;
  return Stretch{position, steps};
}

int64_t DataOrder::stepsFrom(DataPosition position, int64_t mostSteps) const {
  const std::optional<Stretch> first = stretchFrom(position, mostSteps);
  if (!first) return 0;
  const int64_t wanted = mostSteps - first->steps, inEpoch = stepsInEpoch(0);
  const int64_t later = std::min(epochs - first->start.epoch - 1, ceilDiv(wanted, inEpoch));
  return first->steps + std::min(wanted, later * inEpoch);
}

DataPosition DataOrder::after(DataPosition position, int64_t steps) const {
  return {position.epoch, std::min(position.taken + steps * perStep, examples)};
}

bool DataOrder::endsShort(const Stretch& stretch) const {
  return stretch.start.taken + stretch.steps * perStep > examples;
}

std::vector<Range> DataOrder::runsOf(DataPosition position, const Range& share) const {
  const int64_t first = position.taken + share.begin;
  const int64_t end = std::min(position.taken + share.end, examples);
  if (first >= end) return {};
  const EpochOrder order = orderOf(position.epoch);
  std::vector<Range> runs;
  if (!order.seed) {
    appendPart(order.runs, {first, end}, runs);
    return runs;
  }
  const uint64_t epochKey = RandomStream(*order.seed, "epoch").bitsAt(position.epoch);
  for (int64_t place = first; place < end; ++place) {
    const int64_t example = shuffled(order, epochKey, place);
    appendPart(order.runs, {example, example + 1}, runs);
  }
  return runs;
}

}  // namespace partita::runtime
