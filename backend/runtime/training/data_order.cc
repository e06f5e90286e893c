#include "backend/runtime/training/data_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/runtime/random.h"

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

}  // namespace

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
  if (!shuffleSeed) return {{first, end}};
  const RandomStream stream(RandomStream(*shuffleSeed, "epoch").bitsAt(position.epoch), "order");
  const int64_t blocks = examples / block;
  std::vector<Range> runs;
  for (int64_t place = first; place < end; ++place) {
    // What does not fill a block stays at the end.
    const int64_t example = place / block == blocks
                                ? place
                                : permute(place / block, blocks, stream) * block + place % block;
    if (runs.empty() || runs.back().end != example) runs.push_back({example, example});
    ++runs.back().end;
  }
  return runs;
}

}  // namespace partita::runtime
