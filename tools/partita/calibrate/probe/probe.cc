#include "tools/partita/calibrate/probe/probe.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace partita::calibration {
namespace {

using runtime::Device;
using Call = std::function<void()>;

// A round is long beside the wait for its end, and short beside a process's turn on a core.
constexpr double kRoundSeconds = 0.002;
constexpr int kRounds = 31;
constexpr int64_t kMostCallsInRound = 1000;

// Each rank has two arrays, which on a CPU must not fill the host. Together they exceed any cache.
constexpr int64_t kGpuArrayBytes = int64_t{512} << 20;
constexpr int64_t kHostArrayBytes = int64_t{256} << 20, kLeastArrayBytes = int64_t{32} << 20;
constexpr int64_t kRowBytes = 4096, kCpuCopyBytes = int64_t{8} << 20;
constexpr int64_t kSmallBytes = 64, kSmallSide = 8, kFirstSize = 128;
// What the back end's collectives mostly carry on a CPU; larger ones would leave the cache.
constexpr int64_t kLargestCpuMessage = int64_t{4} << 20;

Manifest manifestFor(const runtime::Ranks& ranks) {
  const int perHost = ranks.countOnHost();
  const bool isOutOfPlace =
      ranks.largest(perHost) != perHost || ranks.rank() % perHost != ranks.rankOnHost();
  ranks.together([&] {
    if (!isOutOfPlace) return;
    refuse("--devices ", ranks.count(),
           ": the hosts did not get equal runs of ranks; give a multiple of one host's devices");
  });
  Manifest manifest;
  for (const int size : {ranks.count() / perHost, perHost}) {
    if (size == 1) continue;
    manifest.groups.insert(manifest.groups.begin(), {static_cast<int>(manifest.mesh.sizes.size())});
    manifest.mesh.sizes.push_back(size);
  }
  return manifest;
}

class Probe {
 public:
  Probe(const runtime::Ranks& ranks, const runtime::NoteSink& note)
      : ranks_(ranks),
        manifest_(manifestFor(ranks)),
        device_(runtime::makeDevice(ranks, manifest_, note)),
        isGpu_(device_->stream() != nullptr),
        arrayBytes_(isGpu_ ? kGpuArrayBytes
                           : std::max(kLeastArrayBytes,
                                      roundUp(kHostArrayBytes / ranks.countOnHost(), kRowBytes))) {
    ranks.together([&] {
      in_ = device_->allocate(arrayBytes_);
      out_ = device_->allocate(arrayBytes_);
      fill(in_);
      fill(out_);
    });
  }

  Measurements measure() {
    Measurements all{.ranksOnHost = ranks_.countOnHost()};
    all.smallCopy = time(kSmallBytes, copy(kSmallBytes));
    const int64_t large = isGpu_ ? arrayBytes_ : kCpuCopyBytes;
    all.largeCopy = time(large, copy(large));
    all.smallProduct = time(kSmallSide, product(DType::F32, kSmallSide));
    if (isGpu_) heatUp();
    all.halfProduct = timeProduct(DType::BF16);
    all.attention = timeAttention();
    all.f32Product = timeProduct(DType::F32);
    for (const Axes& group : manifest_.groups) all.levels.push_back(timeLevel(group));
    return all;
  }

 private:
  // Zeros would flatter a GPU, whose clock follows its power. Read as bf16 or as f32, these numbers
  // have either sign and a size from 1/128 to 2.
  void fill(std::byte* array) {
    std::mt19937 random(ranks_.rank());
    std::vector<uint32_t> words(size_t{1} << 20);
    for (uint32_t& word : words) word = (random() & 0x83ff83ffU) | 0x3c003c00U;
    const auto bytes = static_cast<int64_t>(words.size() * sizeof(uint32_t));
    for (int64_t at = 0; at < arrayBytes_; at += bytes) {
      device_->upload(array + at, words.data(), std::min(bytes, arrayBytes_ - at));
    }
  }

  double roundSeconds(int variant, const Call& call, int64_t calls) {
    ranks_.barrier();
    const auto start = std::chrono::steady_clock::now();
    device_->start(variant, [&] {
      for (int64_t done = 0; done < calls; ++done) call();
    });
    std::byte last{};
    device_->awaitDownload(device_->queueDownload(out_, 1), &last);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return ranks_.largest(taken.count());
  }

  // A GPU starts its libraries in a variant's first round, and captures a graph in the second.
  double secondsOfCall(const Call& call, int64_t calls, int rounds) {
    const int variant = nextVariant_++;
    for (int round = 0; round < 2; ++round) roundSeconds(variant, call, calls);
    std::vector<double> seconds(rounds);
    for (double& taken : seconds) taken = roundSeconds(variant, call, calls);
    std::ranges::sort(seconds);
    // Other processes only ever add to a CPU's time, but a GPU's fastest round is a lucky clock.
    return seconds[isGpu_ ? rounds / 2 : 0] / static_cast<double>(calls);
  }

  double roughSeconds(const Call& call) { return secondsOfCall(call, 1, 3); }

  Timing time(int64_t size, const Call& call) {
    const double calls =
        std::clamp<double>(kRoundSeconds / roughSeconds(call), 1, kMostCallsInRound);
    return {size, secondsOfCall(call, static_cast<int64_t>(calls), kRounds)};
  }

  // Doubles the size until one call fills a round, or the next would not fit.
  Timing timeLarge(int64_t size, const std::function<bool(int64_t)>& fits,
                   const std::function<Call(int64_t)>& callOf) {
    while (fits(2 * size) && roughSeconds(callOf(size)) < kRoundSeconds) size *= 2;
    return time(size, callOf(size));
  }

  // A GPU runs faster for a moment than its power limit lets it run a job.
  void heatUp() {
    constexpr double kHeatingSeconds = 3;
    constexpr int64_t kSide = 8192, kCalls = 50;
    const int variant = nextVariant_++;
    for (double spent = 0; spent < kHeatingSeconds;) {
      spent += roundSeconds(variant, product(DType::BF16, kSide), kCalls);
    }
  }

  // Each call takes the next stretch of the arrays, which no cache holds any more.
  Call copy(int64_t bytes) {
    const int64_t row = std::min(bytes, kRowBytes) / 2;
    const runtime::Pieces halves{
        .outer = bytes / row / 2, .rowBytes = row, .size = 2, .parts = 2, .count = 2};
    return [=, this] {
      copied_ = copied_ + 2 * bytes <= arrayBytes_ ? copied_ + bytes : 0;
      device_->copyPieces(halves, runtime::Direction::Pack, out_ + copied_, in_ + copied_);
    };
  }

  Call product(DType type, int64_t side) {
    const runtime::Matmul problem{.type = type,
                                  .m = side,
                                  .n = side,
                                  .k = side,
                                  .transposeB = true,
                                  .pitchA = side,
                                  .pitchB = side,
                                  .pitchOut = side};
    const std::byte* second = in_ + side * side * byteWidth(type);
    return [=, this] { device_->matmul(problem, in_, second, nullptr, nullptr, out_); };
  }

  Timing timeProduct(DType type) {
    return timeLarge(
        kFirstSize, [&](int64_t side) { return 2 * side * side * byteWidth(type) <= arrayBytes_; },
        [&](int64_t side) { return product(type, side); });
  }

  Timing timeAttention() {
    const DType type = isGpu_ ? DType::BF16 : DType::F32;
    const int64_t row = kAttentionHeads * kAttentionWidth;
    bool isPossible = true;
    const auto callOf = [&](int64_t length) -> Call {
      runtime::Attention problem{.type = type,
                                 .heads = kAttentionHeads,
                                 .queries = length,
                                 .keys = length,
                                 .keyWidth = kAttentionWidth,
                                 .valueWidth = kAttentionWidth,
                                 .scale = 1.0F / kAttentionWidth,
                                 .causal = true};
      problem.query = problem.key = problem.value =
          problem.out = {.batch = length * row, .head = kAttentionWidth, .position = row};
      const int64_t bytes = length * row * byteWidth(type);
      return [=, this, &isPossible] {
        isPossible &= device_->attention(problem, in_, in_ + bytes, in_ + 2 * bytes, nullptr, out_);
      };
    };
    const auto fits = [&](int64_t length) {
      return 3 * length * row * byteWidth(type) <= arrayBytes_;
    };
    const Timing timing = timeLarge(kFirstSize, fits, callOf);
    return isPossible ? timing : Timing();
  }

  LevelTimings timeLevel(const Axes& group) {
    const int64_t members = manifest_.mesh.size(group);
    const auto gather = [&](int64_t bytes) -> Call {
      return [=, this] { device_->transport().allGather(group, bytes / members, in_, out_); };
    };
    const auto sum = [&](int64_t bytes) -> Call {
      return [=, this] {
        device_->transport().allReduce(group, DType::F32, Reduction::Sum,
                                       bytes / byteWidth(DType::F32), in_, out_);
      };
    };
    const auto fits = [&](int64_t bytes) {
      return bytes <= (isGpu_ ? arrayBytes_ : kLargestCpuMessage);
    };
    const int64_t small = members * kSmallBytes, first = members * kRowBytes;
    return {members, time(small, gather(small)), time(small, sum(small)),
            timeLarge(first, fits, gather), timeLarge(first, fits, sum)};
  }

  const runtime::Ranks& ranks_;
  Manifest manifest_;
  std::unique_ptr<Device> device_;
  bool isGpu_;
  int64_t arrayBytes_;
  std::byte *in_ = nullptr, *out_ = nullptr;
  int64_t copied_ = 0;  // Where the last copy started.
  int nextVariant_ = 0;
};

}  // namespace

Measurements measureMachine(const runtime::Ranks& ranks, const runtime::NoteSink& note) {
  return Probe(ranks, note).measure();
}

}  // namespace partita::calibration
