#include "strategy/options/recorded.h"

#include "base/support/error.h"

namespace partita {
namespace {

// These are fields because the planner fills them in, or because every reader of a plan wants them.
OptionWords optionsInFields(const Plan& plan) {
  Options options;
  options.dtype = static_cast<v1::ElementType>(plan.dtype);
  options.generate = plan.generation.has_value();
  options.generation = plan.generation;
  options.train = plan.training.has_value();
  if (const std::optional<TrainingJob>& job = plan.training) {
    options.training = {.loss = job->loss,
                        .optimizer = job->optimizer,
                        .freeze = job->frozen,
                        .dropout = job->dropout,
                        .zero = job->zero,
                        .recompute = job->recompute,
                        .trainable = job->trainable,
                        .routerLoss = job->routerLoss,
                        .lossChunks = job->lossChunks};
    if (!job->lossOutput.empty()) options.training->lossOutput = job->lossOutput;
  }
  return wordsOf(options);
}

}  // namespace

std::optional<TrainingJob> trainingJobOf(const Options& options) {
  const std::optional<v1::TrainingJob>& job = options.training;
  if (!job) return std::nullopt;
  return TrainingJob{.loss = job->loss,
                     .lossOutput = job->lossOutput.value_or(""),
                     .optimizer = job->optimizer,
                     .frozen = job->freeze,
                     .dropout = job->dropout,
                     .zero = job->zero,
                     .recompute = job->recompute,
                     .trainable = job->trainable,
                     .routerLoss = job->routerLoss,
                     .lossChunks = job->lossChunks};
}

OptionWords recordedOptions(const Plan& plan) {
  OptionWords words = plan.otherOptions;
  words.merge(optionsInFields(plan));
  std::erase_if(words, [](const auto& entry) {
    return !optionOf(entry.first).isSaved && entry.first != "--train" &&
           entry.first != "--generate";
  });
  return words;
}

void recordOtherOptions(const OptionWords& words, Plan& plan) {
  const OptionWords shown = optionsInFields(plan);
  plan.otherOptions = words;
  std::erase_if(plan.otherOptions, [&](const auto& entry) {
    return !optionOf(entry.first).isSaved || shown.contains(entry.first);
  });
}

void restoreOptions(const OptionWords& words, Plan& plan) {
  const Options options = parseOptions(words);
  if (options.train && options.generate) refuse("it both trains and generates");
  if (options.train && !words.contains("--loss")) refuse("its training job lacks \"loss\"");
  plan.dtype = options.computeType();
  plan.training = trainingJobOf(options);
  plan.generation = options.generation;
  recordOtherOptions(words, plan);
}

}  // namespace partita
