#include "passes/plan/pricing/parts.h"

#include <random>

#include "backend/graph/expert_work.h"
#include "passes/plan/pricing/launch_cost.h"

namespace partita::passes {
namespace {

using backend::ProductPair;

constexpr int64_t kMostDrawnParts = 4, kMostChosenParts = 8;
// Parts cost memory and launches, so twice as many must save this share of the pair's time.
constexpr double kLeastGain = 0.01;

// Beside a sum, each part has some of the columns. Beside a gather it has some of the depth, and
// adds to the result.
backend::Work partOfWidth(const ProductPair& pair, int64_t count) {
  backend::Work part = pair.product;
  if (count == 1) return part;
  const auto parts = static_cast<double>(count);
  const auto width = static_cast<double>(byteWidth(operandTypeOf(part)));
  if (pair.kind == ReshardKind::AllGather) {
    part.k = ceilDiv(part.k, count);
    part.readBytes = (part.readBytes + (parts - 1) * part.writtenBytes) / parts;
    return part;
  }
  const double weights = static_cast<double>(part.batch) * static_cast<double>(part.k) *
                         static_cast<double>(part.n) * width;
  part.n = ceilDiv(part.n, count);
  part.readBytes -= weights - weights / parts;
  part.writtenBytes /= parts;
  return part;
}

backend::Work partOfProduct(const ProductPair& pair, int64_t count) {
  if (pair.cutsWidth()) return partOfWidth(pair, count);
  backend::Work part = pair.product;
  const double weights = static_cast<double>(part.k) * static_cast<double>(part.n) *
                         static_cast<double>(byteWidth(operandTypeOf(part)));
  // Every part reads all the weights.
  part.readBytes = weights + (part.readBytes - weights) / static_cast<double>(count);
  part.writtenBytes /= static_cast<double>(count);
  part.batch = pair.cutsPieces(count) ? pair.members : 1;
  part.m = ceilDiv(part.m, count * part.batch);
  return part;
}

// Of the dispatch or the combine that goes with a part of a grouped product.
double movingSecondsOf(const ProductPair& pair, const backend::Work& part, int64_t bytes,
                       const CostModel& model) {
  if (!pair.cutsWidth()) return 0;
  const double rows = static_cast<double>(part.batch) * static_cast<double>(part.m);
  const DType type = part.isHalf ? DType::F16 : DType::F32;
  return secondsOf(pair.kind == ReshardKind::AllGather
                       ? backend::dispatchWork(rows, part.k, type, type)
                       : backend::combineWork(rows, part.n, type, static_cast<double>(bytes)),
                   model);
}

// One part travels with no part of the product beside it. Each of the others has one.
double secondsIn(int64_t count, const ProductPair& pair, double coverSeconds,
                 const CostModel& model) {
  const int64_t bytes = ceilDiv(pair.bytes, count);
  const bool isCopied = pair.cutsPieces(count) ? pair.needsWhole : pair.isStaged;
  const double travelling = model.collectiveSeconds(pair.kind, pair.group, bytes) +
                            (isCopied ? model.copySeconds(bytes) : 0);
  const backend::Work part = partOfProduct(pair, count);
  const double multiplying = secondsOf(part, model);
  const double window = multiplying + movingSecondsOf(pair, part, bytes, model);
  return model.exposedSeconds(travelling, coverSeconds) + multiplying +
         static_cast<double>(count - 1) * (multiplying + model.exposedSeconds(travelling, window));
}

}  // namespace

std::optional<int64_t> pinnedPartsOf(const v1::PlanOptions& options) {
  if (options.disable.contains(v1::Optimization::Overlap)) return 1;
  if (options.overlapChunks || !options.randomStrategy) return options.overlapChunks;
  return 1 + static_cast<int64_t>(std::mt19937_64(*options.randomStrategy)() % kMostDrawnParts);
}

PartsChoice chooseParts(const ProductPair& pair, std::optional<int64_t> pinned,
                        const CostModel& model) {
  const double cover = pair.cover ? secondsOf(*pair.cover, model) : 0;
  int64_t count = std::min(pinned.value_or(1), pair.mostParts());
  double seconds = secondsIn(count, pair, cover, model);
  // Uneven pieces take a launch each, which the model does not price.
  const int64_t most = pinned || !pair.isEven ? 1 : std::min(kMostChosenParts, pair.mostParts());
  for (int64_t more = 2; more <= most; more *= 2) {
    const double other = secondsIn(more, pair, cover, model);
    if (other > (1 - kLeastGain) * seconds) continue;
    count = more;
    seconds = other;
  }
  return {count, std::max(seconds - secondsOf(pair.product, model), 0.0)};
}

}  // namespace partita::passes
