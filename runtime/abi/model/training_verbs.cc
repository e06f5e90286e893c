// A released verb keeps its meaning for good.

#include <algorithm>
#include <map>
#include <set>

#include "base/support/numbers.h"
#include "base/support/text.h"
#include "runtime/abi/model/call.h"
#include "runtime/abi/model/number_settings.h"
#include "runtime/abi/model/verb.h"
#include "runtime/train/index_guard.h"
#include "runtime/train/whole_batch.h"

namespace partita::runtime {
namespace {

struct LoadedTrainer : WeightsOwner {
  LoadedStep& loaded() override { return session->loaded(); }
  void readWeights(const WholeResults& results) override { session->readWeights(results); }
  void writeWeights(const std::vector<LentTensor>& tensors) override {
    session->writeWeights(tensors);
  }

  std::optional<Ranks> loadingRanks;
  std::unique_ptr<TrainingSession> session;
  std::map<int64_t, Synchronizer> synchronizers;
  int64_t opened = 0;
  BatchStream offer;  // During "batches.offer".
  std::set<std::string> ignored;
  std::vector<SaveTarget> prepared;
  IndexGuard indexGuard;
};

void load(Call& call) {
  auto& trainer = call.open<LoadedTrainer>();
  const Ranks& ranks = trainer.loadingRanks.emplace(call.communicator(), call.policy());
  const CompiledFolder folder = call.folder();
  uint32_t rootsModel = folder.manifestChecksum;
  ranks.broadcast(&rootsModel, sizeof(rootsModel));
  TrainingSession::Options options;
  agreeOn(ranks, call, {"checkpoint", "resume", "seed", "no_decay", "deterministic"}, [&] {
    if (rootsModel != folder.manifestChecksum) {
      refuse("ranks 0 and ", ranks.rank(), " load different models");
    }
    options = {.seed = numberOf<uint64_t>(call, "seed").value_or(0),
               .noDecay = call.settings("no_decay"),
               .isDeterministic = call.setting("deterministic").has_value(),
               .weights = {call.setting("checkpoint"), call.setting("resume").has_value()}};
    if (options.weights.resumes && !options.weights.checkpoint) refuse("resume needs a checkpoint");
  });
  trainer.session =
      std::make_unique<TrainingSession>(folder, ranks.communicator(), options, trainer.notes());

  const BatchFormat& format = trainer.session->format();
  const int64_t share = format.shareOf(ranks.rank(), ranks.count()).size();
  for (size_t at = 0; at < format.columns().size(); ++at) {
    const Column& column = format.columns()[at];
    if (column.name() == training::kRealRows) continue;
    const DType type = column.isFed ? column.input.tensor.fileType : column.type();
    call.give("input", HostTensor{column.name(), type, column.shapeFor(share)});
    if (!format.isRequired(at)) call.give("input.optional." + column.name(), "");
  }
  call.give("devices", std::to_string(ranks.count()));
  call.give("steps", std::to_string(trainer.session->steps()));
  call.keep();
}

std::vector<HostTensor> columnsOf(const Call& call, LoadedTrainer& trainer) {
  std::vector<HostTensor> tensors = call.tensors();
  for (const HostTensor& tensor : tensors) {
    if (trainer.session->format().find(tensor.name)) continue;
    if (!trainer.ignored.insert(tensor.name).second) continue;
    trainer.notes()(concat("ignoring ", printable(tensor.name), ": the model has no such input"));
  }
  return tensors;
}

AgreedBatch fullBatchOf(const Call& call, LoadedTrainer& trainer) {
  const Ranks& ranks = trainer.session->ranks();
  const BatchFormat& format = trainer.session->format();
  const int64_t share = format.shareOf(ranks.rank(), ranks.count()).size();
  try {
    std::vector<HostTensor> tensors = columnsOf(call, trainer);
    if (share == 0 && tensors.empty()) return {};
    Examples examples = format.bind(std::move(tensors));
    if (format.countOf(examples) == share) return {std::move(examples)};
    refuse(printable(examples[0].name), " has ", examples[0].shape[0],
           " rows, but this rank's share of a step is ", format.columns()[0].shapeFor(share)[0],
           "; a BatchSynchronizer pads short batches");
  } catch (const Error& error) {
    throw Error(error.kind(), concat("the batch of rank ", ranks.rank(), ": ", error.what()));
  }
}

std::vector<std::string_view> hyperparameterKeys() {
  return {"learning_rate", "weight_decay", "beta1", "beta2", "epsilon", "clip_norm"};
}

Hyperparameters hyperparametersOf(const Call& call) {
  Hyperparameters values;
  const auto read = [&](const char* key, double& value) {
    value = numberOf<double>(call, key).value_or(value);
  };
  read("learning_rate", values.learningRate);
  read("weight_decay", values.weightDecay);
  read("beta1", values.beta1);
  read("beta2", values.beta2);
  read("epsilon", values.epsilon);
  values.clipNorm = numberOf<double>(call, "clip_norm");
  return values;
}

void start(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  AgreedBatch batch;
  Hyperparameters values;
  agreeOn(trainer.session->ranks(), call, hyperparameterKeys(), [&] {
    values = hyperparametersOf(call);
    batch = fullBatchOf(call, trainer);
  });
  trainer.session->startStep(std::move(batch), values);
  call.give("steps", std::to_string(trainer.session->steps()));
}

void finish(Call& call) {
  const StepReport report = call.object<LoadedTrainer>().session->finish();
  call.give("step", std::to_string(report.step));
  call.give("loss", shortestText(report.loss));
  call.give("count", std::to_string(report.count));
  if (report.gradientNorm) call.give("gradient_norm", shortestText(*report.gradientNorm));
  if (report.expertLoad) call.give("expert_load", shortestText(*report.expertLoad));
  if (report.correct) call.give("correct", std::to_string(*report.correct));
}

void step(Call& call) {
  call.object<LoadedTrainer>().session->requireIdle();
  start(call);
  finish(call);
}

void evaluate(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  trainer.session->requireIdle();
  AgreedBatch batch;
  agreeOn(trainer.session->ranks(), call, {}, [&] { batch = fullBatchOf(call, trainer); });
  trainer.session->startEvaluation(std::move(batch));
  finish(call);
}

// Every rank gives the whole batch.
template <bool kTrains>
void takeWholeBatch(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  TrainingSession& session = *trainer.session;
  const Manifest& manifest = session.loaded().manifest();
  session.requireIdle();
  Hyperparameters values;
  MatchedInputs inputs;
  std::optional<InputSlices> slices;
  agreeOnWhole(session.ranks(), call, hyperparameterKeys(), [&](const auto& given) {
    values = hyperparametersOf(call);
    inputs = matchWholeBatch(manifest, session.format(), given);
    slices.emplace(session.loaded(), inputs.tensors);
  });
  inputs.noteExtras(manifest, trainer.notes());
  if (kTrains) {
    trainer.indexGuard.check(session, inputs.tensors, *slices);
    session.startStep(std::move(*slices), values);
  } else {
    session.startEvaluation(std::move(*slices));
  }
  finish(call);
}

// Not collective.
void countSteps(Call& call) {
  call.give("steps", std::to_string(call.object<LoadedTrainer>().session->steps()));
}

// Only rank 0's path and lock count.
SaveTarget targetOf(const Call& call, const LoadedTrainer& trainer) {
  agreeOn(trainer.session->ranks(), call, {"checkpoint", "overwrite"}, [] {});
  SaveTarget target{call.setting("checkpoint").value_or(""), call.setting("overwrite").has_value()};
  for (const SaveTarget& known : trainer.prepared) {
    std::error_code absent;
    if (!std::filesystem::equivalent(known.path, target.path, absent)) continue;
    target.overwrites = target.overwrites || known.overwrites;
    target.lock = known.lock;
  }
  return target;
}

void save(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  trainer.session->save(targetOf(call, trainer));
}

void prepareSave(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  const Ranks& ranks = trainer.session->ranks();
  SaveTarget target = targetOf(call, trainer);
  if (ranks.largest(target.lock ? 1 : 0) == 0) {
    target = claimTarget(ranks, target.path, target.overwrites);
  }
  trainer.session->loaded().checkpoints().checkTarget(target, /*savesOften=*/true);
  trainer.prepared.push_back(std::move(target));
}

Synchronizer::Options synchronizerOptionsOf(const Call& call) {
  Synchronizer::Options options;
  const int lastBatch = numberOf<int>(call, "last_batch").value_or(0);
  if (lastBatch < 0 || lastBatch > static_cast<int>(LastBatch::Error)) {
    refuse(lastBatch, " is no LastBatch");
  }
  options.lastBatch = static_cast<LastBatch>(lastBatch);
  options.batchesPerAgreement =
      numberOf<int>(call, "batches_per_agreement").value_or(options.batchesPerAgreement);
  options.padValue = numberOf<double>(call, "pad_value");
  for (const std::string& pad : call.settings("pad_column")) {
    const size_t space = pad.find(' ');
    options.padValues[pad.substr(space + 1)] = numberIn<double>(pad.substr(0, space));
  }
  return options;
}

void openBatches(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  const TrainingSession& session = *trainer.session;
  std::optional<Synchronizer> made;
  agreeOn(session.ranks(), call, {"last_batch", "batches_per_agreement", "pad_value", "pad_column"},
          [&] {
            made.emplace(
                session.ranks(), session.format(), [&trainer] { return trainer.offer(); },
                synchronizerOptionsOf(call));
          });
  if (made) trainer.synchronizers.emplace(++trainer.opened, std::move(*made));
  call.give("id", std::to_string(trainer.opened));
}

Synchronizer& synchronizerOf(const Call& call) {
  auto& all = call.object<LoadedTrainer>().synchronizers;
  const auto found = all.find(numberOf<int64_t>(call, "id").value_or(0));
  if (found == all.end()) refuse("the synchronizer is not open");
  return found->second;
}

void offerBatch(Call& call) {
  auto& trainer = call.object<LoadedTrainer>();
  Synchronizer& synchronizer = synchronizerOf(call);
  trainer.offer = [&]() -> std::optional<std::vector<HostTensor>> {
    call.allowSettings({"id", "end", "failure"});
    if (const std::optional<std::string> failure = call.setting("failure")) {
      fail("the stream of rank ", trainer.session->ranks().rank(), " threw: ", printable(*failure));
    }
    if (call.setting("end")) return std::nullopt;
    return columnsOf(call, trainer);
  };
  synchronizer.pull();
  trainer.offer = nullptr;
  if (synchronizer.wantsBatch()) call.give("wants_batch", "");
}

void nextBatch(Call& call) {
  Synchronizer& synchronizer = synchronizerOf(call);
  const std::optional<AgreedBatch> batch = synchronizer.next();
  if (!batch) return;
  for (const HostTensor& column : batch->examples) call.give("column", column);
  call.give("batch", "");
  if (synchronizer.wantsBatch()) call.give("wants_batch", "");
}

void closeBatches(Call& call) {
  call.object<LoadedTrainer>().synchronizers.erase(numberOf<int64_t>(call, "id").value_or(0));
}

constexpr Verb kVerbs[] = {{"train.load", load},
                           {"train.step", step},
                           {"train.start", start},
                           {"train.finish", finish},
                           {"train.evaluate", evaluate},
                           {"train.step_whole", takeWholeBatch<true>},
                           {"train.evaluate_whole", takeWholeBatch<false>},
                           {"train.steps", countSteps},
                           {"train.save", save},
                           {"train.prepare_save", prepareSave},
                           {"batches.open", openBatches},
                           {"batches.offer", offerBatch},
                           {"batches.next", nextBatch},
                           {"batches.close", closeBatches}};

}  // namespace

std::span<const Verb> trainingVerbs() { return kVerbs; }

}  // namespace partita::runtime
