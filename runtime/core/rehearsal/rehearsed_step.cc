#include "runtime/core/rehearsal/rehearsed_step.h"

#include <algorithm>
#include <cmath>

#include "base/support/enum_values.h"
#include "base/tensors/convert.h"
#include "runtime/core/profiler.h"
#include "runtime/core/queued_task.h"
#include "runtime/core/random.h"
#include "runtime/core/weights/weights.h"

namespace partita::runtime {
namespace {

// A prime, so that the rows of a tensor differ.
constexpr int64_t kDrawnElements = 16381;

// Floats have either sign and stay well above the denormals. Ones hide nothing as a mask, and are a
// small index.
std::vector<std::byte> ordinaryValues(DType type, float scale) {
  std::vector<float> values(kDrawnElements, 1);
  if (isFloat(type)) {
    RandomStream(0, "messages").drawNormal(0, kDrawnElements, 1, values.data());
    for (float& value : values) value = scale * (value + std::copysign(0.125F, value));
  }
  std::vector<std::byte> bytes(kDrawnElements * byteWidth(type));
  // Every type holds these.
  static_cast<void>(convertElements(DType::F32, values.data(), type, bytes.data(), kDrawnElements));
  return bytes;
}

int64_t wholeBytes(const Pieces& pieces) { return pieces.outer * pieces.arrayRun(); }

}  // namespace

RehearsedStep::RehearsedStep(Device& device, const Manifest& manifest, int rank)
    : RankStep(device, manifest, rank), manifest_(manifest), rank_(rank) {
  // A weight's gradient sums over all tokens, and must not overflow f16.
  constexpr float kGradientScale = 1.0F / 128;
  for (const DType type : kValuesOf<DType>) {
    if (!factsOf(type).isComputed && !isFp8(type)) continue;
    for (const Size size : {Size::OfValues, Size::OfGradients}) {
      const std::vector<std::byte> values =
          ordinaryValues(type, size == Size::OfValues ? 1 : kGradientScale);
      std::byte* start = device.allocate(std::ssize(values));
      device.upload(start, values.data(), std::ssize(values));
      drawn_[{type, size}] = start;
      standInBytes_ += std::ssize(values);
    }
  }
}

void RehearsedStep::repeat(DType type, const void* in, int64_t inBytes, void* out,
                           int64_t outBytes) {
  if (inBytes == 0) return draw(type, Size::OfValues, out, outBytes);
  announce(kStandIn);
  auto* target = static_cast<std::byte*>(out);
  // The weights are whole from the start, and a rehearsal does not move them.
  if (std::less_equal()(weights(), target) &&
      std::less()(target, weights() + manifest_.ofRank(rank_).weightBytes)) {
    return;
  }
  int64_t filled = std::min(inBytes, outBytes);
  copy(target, in, filled);
  for (; filled < outBytes; filled *= 2) {
    copy(target + filled, target, std::min(filled, outBytes - filled));
  }
}

void RehearsedStep::draw(DType type, Size size, void* out, int64_t bytes) {
  repeat(type, drawn_.at({type, size}), kDrawnElements * byteWidth(type), out, bytes);
}

void RehearsedStep::drawCaches(int64_t pages) {
  for (const ProgramInput& input : manifest_.inputs) {
    const PlacedTensor& cache = input.tensor;
    const int64_t bytes = localSlice(manifest_.mesh, cache, rank_).count() * byteWidth(cache.type);
    draw(cache.type, Size::OfValues, activations() + cache.offset,
         bytes / manifest_.generation->cachePages * pages);
  }
}

void RehearsedStep::allReduce(AxisList /*group*/, DType type, Reduction /*reduction*/,
                              int64_t count, const void* in, void* out) {
  repeat(type, in, count * byteWidth(type), out, count * byteWidth(type));
}

void RehearsedStep::allGather(AxisList group, DType type, const Cut& cut, const void* in, void* out,
                              void* /*staging*/) {
  const Pieces pieces = piecesOf(group, type, cut);
  repeat(type, in, pieces.bytes(manifest_.mesh.index(rank_, group)), out, wholeBytes(pieces));
}

void RehearsedStep::reduceScatter(AxisList group, DType type, Reduction /*reduction*/,
                                  const Cut& cut, const void* in, void* out, void* /*staging*/) {
  const Pieces pieces = piecesOf(group, type, cut);
  const int64_t member = manifest_.mesh.index(rank_, group);
  repeat(type, static_cast<const std::byte*>(in) + pieces.packedOffset(member),
         pieces.bytes(member), out, pieces.bytes(member));
}

void RehearsedStep::allToAll(AxisList group, DType type, const Cut& inCut, const Cut& outCut,
                             const void* in, void* out, void* /*inStaging*/, void* /*outStaging*/) {
  repeat(type, in, wholeBytes(piecesOf(group, type, inCut)), out,
         wholeBytes(piecesOf(group, type, outCut)));
}

void RehearsedStep::pass(AxisList /*group*/, RingHop /*hop*/, DType type, int64_t count,
                         const void* in, void* out) {
  repeat(type, in, count * byteWidth(type), out, count * byteWidth(type));
}

void RehearsedStep::permute(AxisList /*from*/, AxisList /*to*/, DType type, int64_t inCount,
                            int64_t outCount, const void* in, void* out) {
  repeat(type, in, inCount * byteWidth(type), out, outCount * byteWidth(type));
}

// Only the last stage counts what the loss is a mean over, and the others divide by that.
void RehearsedStep::allReduceStages(StageList /*stages*/, DType type, Reduction /*reduction*/,
                                    int64_t count, const void* in, void* out) {
  const int64_t bytes = count * byteWidth(type);
  const bool lacksCount = !isFloat(type) && stage() + 1 < manifest_.stageCount();
  repeat(type, in, lacksCount ? 0 : bytes, out, bytes);
}

void RehearsedStep::awaitBucket(Lane /*lane*/) { announce(kStandIn); }

void RehearsedStep::receive(const QueuedTask& task) {
  if (task.kind == TaskKind::Weights) return;
  const bool isForward = task.kind == TaskKind::Forward;
  const ProgramChunk& chunk = manifest_.chunk(task.chunk);
  for (const MessagePart& part : isForward ? chunk.forwardParts : chunk.backwardParts) {
    draw(part.type, isForward ? Size::OfValues : Size::OfGradients,
         task.slots[inboxOf(task.kind)] + part.offset, part.bytes);
  }
}

void RehearsedStep::runSchedule(TaskFunction runTask) {
  for (const QueuedTask& task : executor().tasks()) {
    announce(kBetweenTasks);
    receive(task);
    runTask(*this, task);
  }
}

}  // namespace partita::runtime
