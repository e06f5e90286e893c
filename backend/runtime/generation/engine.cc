#include "backend/runtime/generation/engine.h"

#include <algorithm>
#include <cmath>

#include "backend/runtime/random.h"
#include "base/convert.h"

namespace partita::runtime {
namespace {

Draw drawOf(const v1::Sampling& sampling, int64_t position, int64_t vocabulary) {
  if (sampling.temperature == 0) return {};
  // The sampler multiplies this by zeros and by infinities.
  const double inverse = std::clamp(1 / sampling.temperature, 1e-30, 1e30);
  return {
      .noiseKey = static_cast<int64_t>(RandomStream(sampling.seed, "sampling").bitsAt(position)),
      .inverseTemperature = static_cast<float>(inverse),
      .topP = static_cast<float>(sampling.topP),
      .topK = static_cast<int32_t>(sampling.topK < vocabulary ? sampling.topK : 0)};
}

}  // namespace

void requireGeneration(const Manifest& manifest) {
  if (manifest.generation) return;
  refuse("this model was compiled for `", manifest.training ? "train" : "run",
         "`; to `generate`, compile it with --generate",
         manifest.training ? ", and give --weights CKPT for trained weights" : "");
}

void checkSampling(const v1::Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    refuse("the temperature is ", sampling.temperature, "; give 0 or more");
  }
  if (!(sampling.topP >= 0 && sampling.topP <= 1)) {
    refuse("top_p is ", sampling.topP, "; give a share from 0 to 1");
  }
  if (sampling.topK < 0) refuse("top_k is ", sampling.topK, "; give a count, or 0 for all tokens");
}

void checkTokens(std::span<const int32_t> tokens, const ProgramGeneration& limits) {
  for (const int32_t token : tokens) {
    if (token >= 0 && token < limits.vocabulary) continue;
    refuse("there is no token ", token, "; the model's are 0 to ", limits.vocabulary - 1);
  }
}

Engine::Engine(const CompiledFolder& folder, MPI_Comm communicator, const NoteSink& note,
               const std::optional<std::filesystem::path>& checkpoint)
    : loaded_(folder, communicator, {checkpoint}, note, requireGeneration) {
  loaded_.ranks().together([&] {
    Device& device = loaded_.device();
    constexpr int64_t kWordBytes = sizeof(int32_t);
    std::byte* words = device.allocatePinned(limits_.batchLayout().words * kWordBytes);
    input_.emplace(limits_, reinterpret_cast<int32_t*>(words));
    tokensOnDevice_ = device.allocate(limits_.maxSequences * kWordBytes);
    tokens_.resize(limits_.maxSequences);
  });
}

v1::Fit Engine::query(std::span<const v1::Demand> demands) const {
  if (std::ssize(demands) > limits_.maxSequences) return v1::Fit::TooManySequences;
  int64_t tokens = 0, pages = 0;
  for (const v1::Demand& demand : demands) {
    if (demand.tokens > limits_.maxBatchTokens - tokens) return v1::Fit::TooManyTokens;
    tokens += demand.tokens;
  }
  for (const auto [id, added] : demands) {
    if (cache_.tokensOf(id) + added > limits_.maxContext) return v1::Fit::ContextTooLong;
    pages += cache_.pagesToAdd(id, added);
  }
  return pages > cache_.freePages() ? v1::Fit::CacheFull : v1::Fit::Yes;
}

void Engine::insert(int64_t id, std::span<const int32_t> tokens, const v1::Sampling& sampling) {
  const int64_t seen = cache_.tokensOf(id), length = std::ssize(tokens);
  if (seen + length > limits_.maxContext) fail("a sequence has outgrown the context");
  input_->insert(id, tokens, seen, cache_.extend(id, length),
                 drawOf(sampling, seen + length, limits_.vocabulary));
}

void Engine::queueStep() {
  loaded_.queue(extents_);
  const std::byte* arena = loaded_.activations();
  const auto* words = reinterpret_cast<const int32_t*>(arena + limits_.batchOffset);
  loaded_.device().sample(
      {.type = limits_.logitsType,
       .rows = extents_.sequences,
       .vocabulary = limits_.vocabulary,
       .pitch = limits_.logitsPitch,
       .logits = arena + limits_.logitsOffset,
       .draws = reinterpret_cast<const Draw*>(words + limits_.batchLayout().sampling),
       .tokens = reinterpret_cast<int32_t*>(tokensOnDevice_)});
}

std::span<const int32_t> Engine::run() {
  lastSequences_ = input_->batch().sequenceCount();
  if (lastSequences_ == 0) return {};
  Device& device = loaded_.device();
  extents_ = input_->finalize(device.wantsFewShapes());
  int variant = 0;
  if (device.wantsFewShapes()) {
    const std::tuple shape(extents_.tokens, extents_.sequences, extents_.hasPrompts);
    variant = variants_.try_emplace(shape, static_cast<int>(variants_.size())).first->second;
  }

  const std::span<const std::byte> input = input_->usedBytes();
  device.queuePinnedUpload(loaded_.activations() + limits_.batchOffset, input.data(),
                           std::ssize(input));
  device.start(variant, [this] { queueStep(); });
  const auto bytes = static_cast<int64_t>(tokens_.size() * sizeof(int32_t));
  device.awaitDownload(device.queueDownload(tokensOnDevice_, bytes), tokens_.data());
  for (const int64_t id : input_->batch().sequenceIds()) cache_.slideWindow(id);
  input_->clear();
  // Ranks' logits may differ in their last bits, and their sequences must not.
  loaded_.ranks().broadcast(tokens_.data(), bytes);
  return std::span(tokens_).first(lastSequences_);
}

std::vector<float> Engine::logits() {
  const int64_t width = byteWidth(limits_.logitsType), vocabulary = limits_.vocabulary;
  std::vector<std::byte> stored(pitchedCount({lastSequences_, vocabulary}, limits_.logitsPitch) *
                                width);
  loaded_.device().download(stored.data(), loaded_.activations() + limits_.logitsOffset,
                            std::ssize(stored));
  std::vector<float> values(lastSequences_ * vocabulary);
  for (int64_t row = 0; row < lastSequences_; ++row) {
    // Every float fits in f32.
    static_cast<void>(convertElements(limits_.logitsType,
                                      &stored[row * limits_.logitsPitch * width], DType::F32,
                                      &values[row * vocabulary], vocabulary));
  }
  return values;
}

}  // namespace partita::runtime
