
#include "partita/training.h"

#include "base/support/numbers.h"
#include "runtime/abi/caller/connection.h"

namespace partita::v1 {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;

Failure movedFrom() { return {Failure::Kind::Refused, "the object has been moved from"}; }

double numberIn(const std::string& text) { return parseNumber<double>(text).value_or(0); }

Settings settingsOf(const Hyperparameters& values) {
  Settings settings = {{"learning_rate", shortestText(values.learningRate)},
                       {"weight_decay", shortestText(values.weightDecay)},
                       {"beta1", shortestText(values.beta1)},
                       {"beta2", shortestText(values.beta2)},
                       {"epsilon", shortestText(values.epsilon)}};
  if (values.clipNorm) settings.emplace_back("clip_norm", shortestText(*values.clipNorm));
  return settings;
}

Settings settingsOf(const std::filesystem::path& checkpoint, const SaveOptions& options) {
  Settings settings = {{"checkpoint", checkpoint}};
  if (options.overwrite) settings.emplace_back("overwrite", "");
  return settings;
}

Result<StepResult> resultIn(const Result<detail::Reply>& reply) {
  if (!reply.ok()) return reply.failure();
  const std::map<std::string, std::string>& values = reply->values;
  StepResult result = {.step = std::stoll(values.at("step")),
                       .loss = numberIn(values.at("loss")),
                       .count = std::stoll(values.at("count"))};
  if (values.contains("gradient_norm")) result.gradientNorm = numberIn(values.at("gradient_norm"));
  if (values.contains("expert_load")) result.expertLoad = numberIn(values.at("expert_load"));
  if (values.contains("correct")) result.correct = std::stoll(values.at("correct"));
  return result;
}

Result<void> outcomeOf(const Result<detail::Reply>& reply) {
  if (!reply.ok()) return reply.failure();
  return {};
}

}  // namespace

struct Trainer::State {
  State(const std::filesystem::path& folder, const LoadOptions& options)
      : connection(folder, options) {}

  Result<detail::Reply> call(std::string verb, Settings settings = {}, const Batch& batch = {}) {
    std::vector<TensorView> views;
    views.reserve(batch.size());
    for (const Tensor& column : batch) views.push_back(column.view());
    Result<detail::Reply> reply = connection.call({std::move(verb), std::move(settings), views});
    if (reply.ok() && reply->values.contains("steps")) steps = std::stoll(reply->values["steps"]);
    return reply;
  }

  detail::Connection connection;
  std::vector<TensorInfo> columns;
  int64_t steps = 0;
};

Trainer::Trainer(std::shared_ptr<State> state) : state_(std::move(state)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Result<Trainer> Trainer::load(const std::filesystem::path& folder,
                              const TrainerOptions& options) noexcept {
  return detail::guarded([&]() -> Result<Trainer> {
    auto state = std::make_shared<State>(folder, options.load);
    Settings settings = {{"seed", std::to_string(options.seed)}};
    if (options.load.checkpoint) settings.emplace_back("checkpoint", *options.load.checkpoint);
    if (options.resume) settings.emplace_back("resume", "");
    if (options.deterministic) settings.emplace_back("deterministic", "");
    for (const std::string& glob : options.noDecay) settings.emplace_back("no_decay", glob);
    const Result<detail::Reply> reply = state->connection.call(
        {.verb = "train.load", .settings = settings, .communicator = options.load.communicator});
    if (!reply.ok()) return reply.failure();
    state->columns = detail::signatureIn(*reply).inputs;
    state->steps = std::stoll(reply->values.at("steps"));
    return Trainer(std::move(state));
  });
}

const std::vector<TensorInfo>& Trainer::columns() const noexcept {
  static const std::vector<TensorInfo> kNone;
  return state_ ? state_->columns : kNone;
}

int64_t Trainer::steps() const noexcept { return state_ ? state_->steps : 0; }

Result<StepResult> Trainer::step(const Batch& batch, const Hyperparameters& values) noexcept {
  return detail::guarded([&] {
    return state_ ? resultIn(state_->call("train.step", settingsOf(values), batch)) : movedFrom();
  });
}

Result<void> Trainer::start(const Batch& batch, const Hyperparameters& values) noexcept {
  return detail::guarded([&] {
    return state_ ? outcomeOf(state_->call("train.start", settingsOf(values), batch)) : movedFrom();
  });
}

Result<StepResult> Trainer::finish() noexcept {
  return detail::guarded(
      [&] { return state_ ? resultIn(state_->call("train.finish")) : movedFrom(); });
}

Result<StepResult> Trainer::evaluate(const Batch& batch) noexcept {
  return detail::guarded(
      [&] { return state_ ? resultIn(state_->call("train.evaluate", {}, batch)) : movedFrom(); });
}

Result<void> Trainer::save(const std::filesystem::path& checkpoint,
                           const SaveOptions& options) noexcept {
  return detail::guarded([&] {
    return state_ ? outcomeOf(state_->call("train.save", settingsOf(checkpoint, options)))
                  : movedFrom();
  });
}

Result<void> Trainer::prepareToSave(const std::filesystem::path& checkpoint,
                                    const SaveOptions& options) noexcept {
  return detail::guarded([&] {
    return state_ ? outcomeOf(state_->call("train.prepare_save", settingsOf(checkpoint, options)))
                  : movedFrom();
  });
}

// The library never calls the stream: each of its replies says whether it wants another batch.
struct BatchSynchronizer::State {
  State(std::shared_ptr<Trainer::State> trainer, Stream stream, const std::string& id)
      : trainer(std::move(trainer)), stream(std::move(stream)), id("id", id) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    static_cast<void>(detail::guarded([&] { return trainer->call("batches.close", {id}); }));
  }

  Result<detail::Reply> offerOne() {
    const Result<std::optional<Batch>> pulled =
        detail::guarded([&]() -> Result<std::optional<Batch>> { return stream(); });
    if (!pulled.ok()) {
      return trainer->call("batches.offer", {id, {"failure", pulled.failure().message}});
    }
    if (const std::optional<Batch>& batch = *pulled) {
      return trainer->call("batches.offer", {id}, *batch);
    }
    return trainer->call("batches.offer", {id, {"end", ""}});
  }

  std::shared_ptr<Trainer::State> trainer;
  Stream stream;
  Settings::value_type id;
  bool wantsBatch = true;
};

BatchSynchronizer::BatchSynchronizer(std::unique_ptr<State> state) : state_(std::move(state)) {}
BatchSynchronizer::BatchSynchronizer(BatchSynchronizer&&) noexcept = default;
BatchSynchronizer& BatchSynchronizer::operator=(BatchSynchronizer&&) noexcept = default;
BatchSynchronizer::~BatchSynchronizer() = default;

Result<BatchSynchronizer> BatchSynchronizer::create(Trainer& trainer, Stream stream,
                                                    const SynchronizerOptions& options) noexcept {
  return detail::guarded([&]() -> Result<BatchSynchronizer> {
    if (!trainer.state_) return movedFrom();
    Settings settings = {{"last_batch", std::to_string(static_cast<int>(options.lastBatch))},
                         {"batches_per_agreement", std::to_string(options.batchesPerAgreement)}};
    if (options.padValue) settings.emplace_back("pad_value", shortestText(*options.padValue));
    for (const auto& [column, value] : options.padValues) {
      settings.emplace_back("pad_column", shortestText(value) + " " + column);
    }
    const Result<detail::Reply> reply = trainer.state_->call("batches.open", std::move(settings));
    if (!reply.ok()) return reply.failure();
    return BatchSynchronizer(
        std::make_unique<State>(trainer.state_, std::move(stream), reply->values.at("id")));
  });
}

Result<std::optional<Batch>> BatchSynchronizer::next() noexcept {
  return detail::guarded([&]() -> Result<std::optional<Batch>> {
    if (!state_) return movedFrom();
    while (std::exchange(state_->wantsBatch, false)) {
      const Result<detail::Reply> reply = state_->offerOne();
      if (!reply.ok()) return reply.failure();
      state_->wantsBatch = reply->values.contains("wants_batch");
    }
    Result<detail::Reply> reply = state_->trainer->call("batches.next", {state_->id});
    if (!reply.ok()) return reply.failure();
    state_->wantsBatch = reply->values.contains("wants_batch");
    if (!reply->values.contains("batch")) return std::optional<Batch>();
    return std::optional(std::move(reply->tensors["column"]));
  });
}

}  // namespace partita::v1
