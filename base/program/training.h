#pragma once

// What the compiler and the runtime agree on about a training step.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/program/optimizers.h"
#include "base/program/weight_kinds.h"

namespace partita {

using v1::Loss, v1::Recompute;

constexpr const char* nameOf(Loss loss) {
  // clang-format off
  switch (loss) {
    case Loss::Mse:          return "mse";
    case Loss::CrossEntropy: return "cross-entropy";
    case Loss::CausalLm:     return "causal-lm";
    case Loss::Output:       return "output";
  }
  // clang-format on
  return nullptr;
}

constexpr const char* nameOf(Recompute recompute) {
  // clang-format off
  switch (recompute) {
    case Recompute::None:      return "none";
    case Recompute::Selective: return "selective";
    case Recompute::Full:      return "full";
  }
  // clang-format on
  return nullptr;
}

namespace v1 {
using partita::nameOf;  // For argument-dependent lookup.
}

struct TrainingJob {
  Loss loss = Loss::Mse;
  std::string lossOutput;  // Empty for the first.
  Optimizer optimizer = Optimizer::AdamW;
  std::vector<std::string> frozen;  // Globs of parameters.
  std::optional<double> dropout;    // In place of the model's rates.
  int64_t microbatches = 1;
  // The planner fills in whichever of these two is left open.
  std::optional<int> zero;
  std::optional<Recompute> recompute;
  std::vector<std::string> trainable;  // Globs. If there are any, nothing else is trained.
  std::optional<double> routerLoss;    // In place of the model's weight for the balancing loss.
  std::optional<int64_t> lossChunks;   // Searched if it is left open. A plan has it only above 1.

  bool operator==(const TrainingJob&) const = default;
};

namespace training {

// Inputs with a row for each of the step's. The step shifts a causal LM's labels itself.
constexpr const char* kLabels = "labels";
constexpr int64_t kIgnoredLabel = -100;
// Bool; false for padding. Only in a step that balances routers, or whose labels are no classes.
constexpr const char* kRealRows = "partita.real_rows";
constexpr const char* kAttentionMask = "attention_mask";  // 0 at tokens that are padding.
constexpr const char* kPositions = "position_ids";        // In packed rows, 0 starts a document.

// Every input whose name starts like this is the runtime's to supply, if the step has it. But for
// the one above they are scalars: f32, unless noted.
constexpr const char* kReservedPrefix = "partita.";
constexpr const char* kLearningRate = "partita.learning_rate";
constexpr const char* kBeta1 = "partita.beta1";
constexpr const char* kBeta2 = "partita.beta2";
constexpr const char* kEpsilon = "partita.epsilon";
constexpr const char* kClipNorm = "partita.clip_norm";    // Infinity for none.
constexpr const char* kDecayPrefix = "partita.decay.";    // And a trained parameter's name.
constexpr const char* kRandomKey = "partita.random_key";  // I64: a hash of the seed and the step.
constexpr const char* kDrops = "partita.drops";           // Bool: false when evaluating.

// Scalar outputs, the same on every rank.
constexpr const char* kLoss = "loss";                // The mean, before the update.
constexpr const char* kCount = "partita.count";      // I64: what the mean is over.
constexpr const char* kCorrect = "partita.correct";  // I64; only when evaluating; not for MSE.
// Before clipping; only when training. If it is not finite, the step changed no parameter.
constexpr const char* kGradientNorm = "partita.grad_norm";
// If the model has routers: the busiest expert's tokens over the mean, in the worst layer.
constexpr const char* kExpertLoad = "partita.expert_load";
// With Optimizer::None: this and the name of a trained parameter or a floating input.
constexpr const char* kGradientPrefix = "gradient/";

// Counters: I64 scalars that start at 0.
constexpr const char* kUpdates = "partita.updates";  // Steps that were not skipped.
// In f16 the loss is scaled by 2 ^ (kFirstScaleExponent + this).
constexpr const char* kScaleShift = "partita.scale_shift";
constexpr const char* kStepsAtScale = "partita.steps_at_scale";
constexpr int kFirstScaleExponent = 16;

}  // namespace training
}  // namespace partita
