#include "runtime/core/rank_step.h"

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "runtime/core/profiler.h"

namespace partita::runtime {
namespace {

std::byte* bytesAt(void* address) { return static_cast<std::byte*>(address); }
const std::byte* bytesAt(const void* address) { return static_cast<const std::byte*>(address); }

std::byte* requireStaging(void* staging, const char* collective) {
  if (!staging) fail(collective, " of uneven or strided pieces was given no staging buffer");
  return bytesAt(staging);
}

// Bools are 0 or 1, and their sum is an "or".
Reduction reductionOn(DType type, Reduction reduction) {
  if (type != DType::Bool) return reduction;
  const bool isOr = reduction == Reduction::Sum || reduction == Reduction::Max;
  return isOr ? Reduction::Max : Reduction::Min;
}

}  // namespace

RankStep::RankStep(Device& device, const Manifest& manifest, int rank)
    : device_(device),
      mesh_(manifest.mesh),
      rank_(rank),
      weights_(device.allocate(manifest.ofRank(rank).weightBytes)),
      activations_(device.allocate(manifest.ofRank(rank).activationBytes)),
      loans_(device, manifest.ofRank(rank), activations_) {
  if (manifest.stages.empty()) return;
  forwardOnly_.emplace(scheduleOf(manifest.pipeline, false), manifest, rank, activations_);
  if (!manifest.training) return;
  training_.emplace(scheduleOf(manifest.pipeline, true), manifest, rank, activations_);
}

const PipelineExecutor& RankStep::executor() const {
  const std::optional<PipelineExecutor>& own = isTraining_ && training_ ? training_ : forwardOnly_;
  if (!own) fail("the step runs a pipeline, but program.json has no stages");
  return *own;
}

void RankStep::runSchedule(TaskFunction runTask) {
  announce(kBetweenTasks);
  executor().run(device_, [&](const QueuedTask& task) {
    runTask(*this, task);
    announce(kBetweenTasks);
  });
}

int64_t RankStep::sliceBegin(int64_t size, AxisList axes) const {
  return sliceOf(size, mesh_.size(axes), mesh_.index(rank_, axes)).begin;
}

int64_t RankStep::sliceSize(int64_t size, AxisList axes) const {
  return sliceOf(size, mesh_.size(axes), mesh_.index(rank_, axes)).size();
}

void RankStep::copy(void* to, const void* from, int64_t bytes) {
  device_.copy(bytesAt(to), bytesAt(from), bytes);
}

void RankStep::matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
                      const void* residual, void* out) {
  if (problem.batch * problem.m * problem.n == 0) return;
  device_.matmul(problem, a, b, bias, residual, out);
}

void RankStep::widen(const Widening& problem, const void* in, const int64_t* picks, void* out) {
  if (problem.rows * problem.columns != 0) device_.widen(problem, in, picks, out);
}

bool RankStep::attention(const Attention& problem, const void* query, const void* key,
                         const void* value, const void* bias, void* out) {
  const int64_t rows = problem.batch * problem.heads * problem.groups * problem.queries;
  if (rows == 0 || (problem.valueWidth == 0 && !problem.statistics)) return true;
  return device_.attention(problem, query, key, value, bias, out);
}

bool RankStep::attentionBackward(const Attention& problem, const void* query, const void* key,
                                 const void* value, const void* bias, const void* out,
                                 const void* outGradient, const AttentionGradientStrides& strides,
                                 void* queryGradient, void* keyGradient, void* valueGradient) {
  return problem.batch * problem.heads == 0 ||
         device_.attentionBackward(problem, strides,
                                   {query, key, value, bias, out, outGradient, queryGradient,
                                    keyGradient, valueGradient});
}

void RankStep::scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                          float* out) {
  if (problem.batch * problem.rows * problem.width == 0) return;
  device_.scatterAdd(problem, updates, rows, out);
}

Pieces RankStep::piecesOf(const Axes& group, DType type, const Cut& cut) const {
  const int64_t members = mesh_.size(group);
  return {.outer = cut.outer,
          .rowBytes = cut.inner * byteWidth(type),
          .size = cut.size,
          .parts = mesh_.size(cut.kept) * members,
          .firstPart = mesh_.index(rank_, cut.kept) * members,
          .count = members};
}

void RankStep::queue(Phase phase, std::function<void()> work) {
  if (bucket_) {
    (*bucket_)[phase].push_back(std::move(work));
  } else {
    work();
  }
}

void RankStep::queueCopy(std::byte* to, const std::byte* from, int64_t bytes) {
  queue(kPack, [=, this] { device_.copy(to, from, bytes); });
}

void RankStep::sendBucket(Lane lane) {
  device_.queueAside(lane, [this, bucket = *std::exchange(bucket_, std::nullopt)] {
    const auto run = [&](Phase phase) {
      for (const std::function<void()>& work : bucket[phase]) work();
    };
    run(kPack);
    if (!bucket[kSend].empty()) device_.transport().together([&] { run(kSend); });
    run(kUnpack);
  });
}

void RankStep::allReduce(AxisList group, DType type, Reduction reduction, int64_t count,
                         const void* in, void* out) {
  reduceWithin(Axes(group), type, reduction, count, in, out);
}

void RankStep::allReduceStages(StageList stages, DType type, Reduction reduction, int64_t count,
                               const void* in, void* out) {
  reduceWithin(StageGroup(stages), type, reduction, count, in, out);
}

// In the next three, a group's members see the same sizes, so all of them skip an empty collective.
void RankStep::reduceWithin(const Group& group, DType type, Reduction reduction, int64_t count,
                            const void* in, void* out) {
  if (count == 0) return;
  if (sizeOf(mesh_, group) == 1) {
    queueCopy(bytesAt(out), bytesAt(in), count * byteWidth(type));
    return;
  }
  queue(kSend, [=, this] {
    device_.transport().allReduce(group, type, reductionOn(type, reduction), count, bytesAt(in),
                                  bytesAt(out));
  });
}

void RankStep::allGather(AxisList group, DType type, const Cut& cut, const void* in, void* out,
                         void* staging) {
  Pieces pieces = piecesOf(group, type, cut);
  pieces.pitch = pieces.largestBytes();
  if (pieces.pitch == 0) return;
  if (pieces.count == 1) {
    queueCopy(bytesAt(out), bytesAt(in), pieces.pitch);
    return;
  }
  if (pieces.areEqual() && pieces.outer == 1) {
    queue(kSend, [=, this, group = Axes(group)] {
      device_.transport().allGather(group, pieces.pitch, bytesAt(in), bytesAt(out));
    });
    return;
  }
  std::byte* packed = requireStaging(staging, "an all-gather");
  const std::byte* mine = bytesAt(in);
  const int64_t member = mesh_.index(rank_, group);
  // A short piece is sent from the staging buffer, so that nothing past `in` is read.
  if (pieces.bytes(member) < pieces.pitch) {
    queueCopy(packed + pieces.packedOffset(member), mine, pieces.bytes(member));
    mine = packed + pieces.packedOffset(member);
  }
  queue(kSend, [=, this, group = Axes(group)] {
    device_.transport().allGather(group, pieces.pitch, mine, packed);
  });
  queue(kUnpack,
        [=, this] { device_.copyPieces(pieces, Direction::Unpack, bytesAt(out), packed); });
}

void RankStep::reduceScatter(AxisList group, DType type, Reduction reduction, const Cut& cut,
                             const void* in, void* out, void* staging) {
  Pieces pieces = piecesOf(group, type, cut);
  pieces.pitch = pieces.largestBytes();
  if (pieces.pitch == 0) return;
  if (pieces.count == 1) {
    queueCopy(bytesAt(out), bytesAt(in), pieces.pitch);
    return;
  }
  const std::byte* source = bytesAt(in);
  // The gap after a short piece is reduced only with other gaps, and lands past the result.
  if (!pieces.areEqual() || pieces.outer != 1) {
    std::byte* packed = requireStaging(staging, "a reduce-scatter");
    queue(kPack, [=, this] { device_.copyPieces(pieces, Direction::Pack, packed, source); });
    source = packed;
  }
  queue(kSend, [=, this, group = Axes(group)] {
    device_.transport().reduceScatter(group, type, reductionOn(type, reduction),
                                      pieces.pitch / byteWidth(type), source, bytesAt(out));
  });
}

void RankStep::allToAll(AxisList group, DType type, const Cut& inCut, const Cut& outCut,
                        const void* in, void* out, void* inStaging, void* outStaging) {
  const Pieces sent = piecesOf(group, type, inCut), received = piecesOf(group, type, outCut);
  const bool packs = sent.outer > 1 && sent.largestBytes() > 0;
  const bool unpacks = received.outer > 1 && received.largestBytes() > 0;
  const std::byte* source = packs ? requireStaging(inStaging, "an all-to-all") : bytesAt(in);
  std::byte* target = unpacks ? requireStaging(outStaging, "an all-to-all") : bytesAt(out);

  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int64_t member = 0; member < sent.count; ++member) {
    const auto peer = static_cast<int>(mesh_.peer(rank_, group, member));
    sends.push_back({peer, source + sent.packedOffset(member), sent.bytes(member)});
    receives.push_back({peer, target + received.packedOffset(member), received.bytes(member)});
  }
  if (packs) {
    queue(kPack, [=, this] {
      device_.copyPieces(sent, Direction::Pack, bytesAt(inStaging), bytesAt(in));
    });
  }
  exchange(std::move(sends), std::move(receives));
  if (!unpacks) return;
  queue(kUnpack,
        [=, this] { device_.copyPieces(received, Direction::Unpack, bytesAt(out), target); });
}

void RankStep::pass(AxisList group, RingHop hop, DType type, int64_t count, const void* in,
                    void* out) {
  const int64_t members = mesh_.size(group), own = mesh_.index(rank_, group);
  const auto rankOf = [&](int64_t member) {
    return static_cast<int>(mesh_.peer(rank_, group, member));
  };
  const int64_t bytes = count * byteWidth(type);
  exchange({{rankOf(hop.targetOf(own, members)), bytesAt(in), bytes}},
           {{rankOf(hop.sourceOf(own, members)), bytesAt(out), bytes}});
}

void RankStep::permute(AxisList from, AxisList to, DType type, int64_t inCount, int64_t outCount,
                       const void* in, void* out) {
  const auto target = static_cast<int>(permuteTarget(mesh_, from, to, rank_));
  const auto source = static_cast<int>(permuteSource(mesh_, from, to, rank_));
  exchange({{target, bytesAt(in), inCount * byteWidth(type)}},
           {{source, bytesAt(out), outCount * byteWidth(type)}});
}

// What a rank sends to itself is a copy, and an empty message is not sent.
void RankStep::exchange(std::vector<Send> sends, std::vector<Receive> receives) {
  const auto ownSend = std::ranges::find(sends, rank_, &Send::rank);
  const auto ownReceive = std::ranges::find(receives, rank_, &Receive::rank);
  if (ownSend != sends.end() && ownReceive != receives.end()) {
    if (ownSend->bytes != ownReceive->bytes) {
      fail("rank ", rank_, " sends itself ", ownSend->bytes, " bytes but expects ",
           ownReceive->bytes);
    }
    queueCopy(ownReceive->data, ownSend->data, ownSend->bytes);
  }
  const auto isIdle = [&](const auto& part) { return part.rank == rank_ || part.bytes == 0; };
  std::erase_if(sends, isIdle);
  std::erase_if(receives, isIdle);
  if (sends.empty() && receives.empty()) return;
  queue(kSend, [this, sends = std::move(sends), receives = std::move(receives)] {
    device_.transport().exchange(sends, receives);
  });
}

}  // namespace partita::runtime
