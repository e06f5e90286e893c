#include "runtime/train/training_session.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/support/files.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/inputs.h"
#include "runtime/core/random.h"
#include "runtime/core/weights/no_decay.h"

namespace partita::runtime {
namespace {

using Json = nlohmann::json;

// The loss scale has by then been at its floor for a while.
constexpr int64_t kMostSkipsInARow = 50;

int64_t stepOfCheckpoint(const std::string& stateText, const std::filesystem::path& path) {
  const Json state = Json::parse(stateText, nullptr, false);
  const auto step = state.find("step");
  if (step != state.end() && step->is_number_unsigned() && step->get<int64_t>() >= 0) {
    return step->get<int64_t>();
  }
  throw SharedError(Error(Error::Kind::Refused,
                          concat(printable(path.string()), ": has no step number to resume from")));
}

}  // namespace

IndexFault::IndexFault(const IndexCheck& check, int64_t index)
    : SharedError(Error(Kind::Refused, describeFault(check, index))), check(&check), index(index) {}

void checkHyperparameters(const Hyperparameters& values) {
  // The step takes them as f32.
  const auto require = [](const char* flag, double value, bool holds, const char* wanted) {
    if (holds && std::abs(value) <= std::numeric_limits<float>::max()) return;
    refuse(flag, " ", value, ": give ", wanted);
  };
  require("--lr", values.learningRate, values.learningRate >= 0, "a number from 0");
  require("--weight-decay", values.weightDecay, values.weightDecay >= 0, "a number from 0");
  for (const double beta : {values.beta1, values.beta2}) {
    require("--betas", beta, beta >= 0 && beta < 1 && static_cast<float>(beta) < 1,
            "numbers from 0 and below 1");
  }
  require("--epsilon", values.epsilon, values.epsilon >= std::numeric_limits<float>::min(),
          "a number above 0");
  const double clipNorm = values.clipNorm.value_or(1);
  require("--clip-norm", clipNorm, clipNorm > 0, "a number above 0, or leave it out");
}

std::optional<double> settingOf(std::string_view input, const Hyperparameters& values) {
  const std::map<std::string_view, double> named = {
      {training::kLearningRate, values.learningRate},
      {training::kBeta1, values.beta1},
      {training::kBeta2, values.beta2},
      {training::kEpsilon, values.epsilon},
      {training::kClipNorm, values.clipNorm.value_or(HUGE_VAL)},
      {training::kDrops, 1}};
  const auto found = named.find(input);
  return found == named.end() ? std::nullopt : std::optional(found->second);
}

TrainingSession::TrainingSession(const CompiledFolder& folder, MPI_Comm communicator,
                                 const Options& options, const NoteSink& note)
    : loaded_(folder, communicator, options.weights, note,
              [&](const Manifest& manifest) {
                requireOptimizer(manifest);
                exemptFromDecay(manifest, folder.path, options.noDecay);
              }),
      format_(loaded_.manifest()),
      feeder_(loaded_.ranks(), format_, loaded_.manifest()),
      seed_(options.seed) {
  if (options.isDeterministic) loaded_.device().makeDeterministic();
  if (const auto& [checkpoint, resumes] = options.weights; checkpoint && resumes) {
    steps_ = stepOfCheckpoint(loaded_.checkpoints().loadedState(), *checkpoint);
  }
  std::set<std::string> exempt;
  for (const std::string& name :
       exemptFromDecay(loaded_.manifest(), folder.path, options.noDecay)) {
    exempt.insert(training::kDecayPrefix + name);
  }
  for (const ProgramInput& input : loaded_.ownStage().inputs) {
    if (!isSetting(input)) continue;
    // The arena starts zeroed.
    settings_.push_back({&input.tensor, std::vector<std::byte>(byteWidth(input.tensor.type)),
                         exempt.contains(input.tensor.name)});
  }
}

void TrainingSession::requireHealth() const {
  if (!damage_) return;
  throw SharedError(Error(damage_->kind(), concat("an earlier step failed: ", damage_->what())));
}

void TrainingSession::requireIdle() const {
  requireHealth();
  if (started_.empty()) return;
  throw SharedError(Error(Error::Kind::Refused, "finish every started step first"));
}

void TrainingSession::upload(Setting& setting, DType type, const void* value) {
  const PlacedTensor& input = *setting.input;
  std::vector<std::byte> bytes(setting.onDevice.size());
  if (convertElements(type, value, input.type, bytes.data(), 1)) {
    fail(printable(input.name), " cannot hold ", elementToString(type, value, 0));
  }
  if (bytes == setting.onDevice) return;
  std::byte* target = loaded_.activations() + input.offset;
  // A queued copy keeps a buffer, and the first step sets a decay for every parameter.
  if (started_.empty()) {
    loaded_.device().upload(target, bytes.data(), std::ssize(bytes));
  } else {
    loaded_.device().queueUpload(target, bytes.data(), std::ssize(bytes));
  }
  setting.onDevice = std::move(bytes);
}

void TrainingSession::uploadSettings(const Hyperparameters& values) {
  try {
    checkHyperparameters(values);
  } catch (const Error& error) {
    throw SharedError(error);
  }
  for (Setting& setting : settings_) {
    const std::string& name = setting.input->name;
    if (name.starts_with(training::kDecayPrefix)) {
      const double decay = setting.isExempt ? 0 : values.weightDecay;
      upload(setting, DType::F64, &decay);
    } else if (name == training::kRandomKey) {
      const int64_t key = randomKeyOf(seed_, steps_ + 1);
      upload(setting, DType::I64, &key);
    } else if (const std::optional<double> value = settingOf(name, values)) {
      upload(setting, DType::F64, &*value);
    } else {
      fail("program.json: the runtime cannot supply ", printable(name));
    }
  }
}

void TrainingSession::feed(const AgreedBatch& batch) {
  feeder_.feed(batch.examples, loaded_.device(), loaded_.activations());
  bool hasMasks = false, hides = false;
  for (size_t at = 0; at < format_.columns().size(); ++at) {
    const ProgramInput& input = format_.columns()[at].input;
    hasMasks = hasMasks || input.neutral.has_value();
    hides = hides || (at < batch.examples.size() && mayHide(input, batch.examples[at].bytes));
  }
  if (hasMasks) loaded_.setMasksNothing(ranks().largest(hides ? 1 : 0) == 0);
}

void TrainingSession::start(Batch& batch, bool isTraining) {
  Device& device = loaded_.device();
  // Only the device has such a witness. A step that cannot be skipped is the next one, or fails.
  if (auto* slices = witness_ ? std::get_if<InputSlices>(&*witness_) : nullptr) {
    if (isTraining && !format_.training().scalesLoss) {
      witness_.reset();
    } else {
      slices->download();
    }
  }
  if (auto* slices = std::get_if<InputSlices>(&batch)) {
    slices->upload();
  } else {
    feed(std::get<AgreedBatch>(batch));
  }
  loaded_.start(isTraining);
  const auto download = [&](const char* name, DType type) {
    for (const ProgramOutput& output : loaded_.ownStage().outputs) {
      if (output.tensor.name != name || output.tensor.type != type) continue;
      return device.queueDownload(loaded_.activations() + output.tensor.offset, byteWidth(type));
    }
    fail("program.json: the training step has no ", nameOf(type), " output ", name);
  };
  Started started{.step = steps_,
                  .isTraining = isTraining,
                  .loss = download(training::kLoss, DType::F32),
                  .count = download(training::kCount, DType::I64)};
  if (isTraining) {
    started.gradientNorm = download(training::kGradientNorm, DType::F32);
    if (findTensor(loaded_.ownStage().outputs, training::kExpertLoad) != nullptr) {
      started.expertLoad = download(training::kExpertLoad, DType::F32);
    }
  } else if (format_.training().classes > 0) {
    started.correct = download(training::kCorrect, DType::I64);
    for (const training::LabelColumn& labels : format_.labels()) {
      if (format_.labels().size() == 1) break;
      const int64_t sum = download(labels.sumName().c_str(), DType::F32);
      started.terms.emplace_back(sum, download(labels.countName().c_str(), DType::I64));
    }
  }
  for (const IndexCheck& check : loaded_.ownStage().indexChecks) {
    started.faults.push_back(
        device.queueDownload(loaded_.activations() + check.offset, sizeof(int64_t)));
  }
  started_.push_back(std::move(started));
}

void TrainingSession::startStep(Batch batch, const Hyperparameters& hyperparameters) {
  requireHealth();
  uploadSettings(hyperparameters);
  ++steps_;
  start(batch, true);
  started_.back().batch = std::move(batch);
}

void TrainingSession::startEvaluation(Batch batch) {
  requireHealth();
  const int64_t off = 0;
  for (Setting& setting : settings_) {
    if (setting.input->name == training::kDrops) upload(setting, DType::I64, &off);
  }
  start(batch, false);
}

void TrainingSession::checkIndices(const Started& started) {
  struct {
    int64_t check = 0, index = 0;
  } fault;
  for (size_t at = 0; at < started.faults.size(); ++at) {
    int64_t index = 0;
    loaded_.device().awaitDownload(started.faults[at], &index);
    if (index == 0) continue;
    if (fault.index == 0) fault = {static_cast<int64_t>(at), index};
    const int64_t none = 0;
    loaded_.device().queueUpload(loaded_.activations() + loaded_.ownStage().indexChecks[at].offset,
                                 &none, sizeof(none));
  }
  if (loaded_.manifest().indexChecks.empty()) return;
  const auto finder = static_cast<int>(ranks().largest(fault.index != 0 ? ranks().rank() : -1));
  if (finder < 0) return;
  ranks().broadcast(&fault, sizeof(fault), finder);
  throw IndexFault(loaded_.manifest().ofRank(finder).indexChecks[fault.check], fault.index);
}

// Every rank has the same figures, and so throws the same error.
void TrainingSession::checkFinite(const StepReport& report) {
  const auto stop = [](const auto&... parts) {
    throw SharedError(Error(Error::Kind::Failed, concat(parts...)));
  };
  const double norm = report.gradientNorm.value_or(0);
  if (format_.training().scalesLoss) {
    if (report.gradientNorm) skippedInARow_ = std::isfinite(norm) ? 0 : skippedInARow_ + 1;
    if (skippedInARow_ < kMostSkipsInARow) return;
    stop("step ", report.step, ": the gradient has overflowed f16 in ", kMostSkipsInARow,
         " steps in a row, at every loss scale; compile with --dtype bf16, or look for NaN in the "
         "data");
  }
  const double figure = std::isfinite(report.loss) ? norm : report.loss;
  if (std::isfinite(figure)) return;
  stop(report.gradientNorm ? "step " : "evaluating after step ", report.step, ": the ",
       std::isfinite(report.loss) ? "gradient norm" : "loss", " is ",
       std::isnan(figure) ? "NaN" : "infinite",
       report.gradientNorm ? ", so this state is not saved" : "",
       "; lower --lr, give --clip-norm, or look for NaN in the data");
}

StepReport TrainingSession::await(const Started& started) {
  const auto valueOf = [&]<class T>(int64_t ticket, T value) {
    loaded_.device().awaitDownload(ticket, &value);
    return value;
  };
  StepReport report{.step = started.step,
                    .loss = valueOf(started.loss, 0.0F),
                    .count = valueOf(started.count, int64_t{0})};
  if (started.gradientNorm) report.gradientNorm = valueOf(*started.gradientNorm, 0.0F);
  if (started.expertLoad) report.expertLoad = valueOf(*started.expertLoad, 0.0F);
  if (started.correct) report.correct = valueOf(*started.correct, int64_t{0});
  for (const auto& [sum, count] : started.terms) {
    const double shared = format_.labels()[report.terms.size()].share * valueOf(sum, 0.0F);
    report.terms.emplace_back(shared, valueOf(count, int64_t{0}));
  }
  checkIndices(started);
  return report;
}

StepReport TrainingSession::finish() {
  requireHealth();
  if (started_.empty()) throw SharedError(Error(Error::Kind::Refused, "no step is unfinished"));
  Started started = std::move(started_.front());
  started_.pop_front();
  try {
    const StepReport report = await(started);
    checkFinite(report);
    const bool hasUpdated = std::isfinite(report.gradientNorm.value_or(NAN));
    if (hasUpdated && std::isfinite(report.loss) && (report.count > 0 || !witness_)) {
      witness_ = std::move(started.batch);
    }
    return report;
  } catch (const Error& error) {
    if (started.isTraining) {
      damage_ = error;
    } else {
      dropEvaluations();
    }
    throw;
  }
}

// An evaluation changes nothing, so the run can still be saved after one has failed.
void TrainingSession::dropEvaluations() {
  for (; !started_.empty(); started_.pop_front()) {
    try {
      await(started_.front());
    } catch (const IndexFault&) {
      continue;
    }
  }
}

StepReport TrainingSession::evaluateAtOnce(Batch batch) {
  startEvaluation(std::move(batch));
  const Started started = std::move(started_.front());
  started_.pop_front();
  return await(started);
}

// A step's figures are from before its update. On a batch that gave a finite loss before, only the
// update can be the cause of one that is not.
void TrainingSession::checkLastUpdate() {
  if (!witness_) return;
  const double loss = evaluateAtOnce(*std::exchange(witness_, std::nullopt)).loss;
  if (std::isfinite(loss)) return;
  damage_ =
      Error(Error::Kind::Failed,
            concat("after step ", steps_, " the loss is ", std::isnan(loss) ? "NaN" : "infinite",
                   ", so this state is not saved; lower --lr, or give --clip-norm"));
  throw SharedError(*damage_);
}

void TrainingSession::readWeights(const WholeResults& results) {
  if (!damage_ || damage_->kind() == Error::Kind::Refused) requireIdle();
  loaded_.checkpoints().readWhole(results);
}

void TrainingSession::writeWeights(const std::vector<LentTensor>& tensors) {
  requireIdle();
  loaded_.checkpoints().writeWhole(tensors);
}

Benchmark TrainingSession::benchmark(const AgreedBatch& batch,
                                     const Hyperparameters& hyperparameters, int64_t steps) {
  uploadSettings(hyperparameters);
  feed(batch);
  loaded_.run();
  return loaded_.benchmark(steps);
}

void TrainingSession::save(const SaveTarget& target, const std::string& state) {
  requireIdle();
  checkLastUpdate();
  Json all = Json::parse(state);
  all["step"] = steps_;
  loaded_.checkpoints().save(target, all.dump());
}

}  // namespace partita::runtime
