#include "partita/generation.h"
#include "runtime/abi/caller/connection.h"

namespace partita::v1 {
namespace {

template <class T>
std::vector<T> valuesIn(const detail::Reply& reply, const std::string& key) {
  const std::span<const T> values = reply.tensors.at(key).at(0).values<T>();
  return {values.begin(), values.end()};
}

// One field of each item, as a tensor.
template <class T, class Items, class Field>
Tensor columnOf(std::string name, const Items& items, const Field& field) {
  std::vector<T> values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(std::invoke(field, item));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return {std::move(name), elementTypeOf<T>(), {std::ssize(values)}, {bytes.begin(), bytes.end()}};
}

}  // namespace

struct GenerationEngine::State {
  State(const std::filesystem::path& folder, const LoadOptions& options)
      : connection(folder, options) {}

  static Result<detail::Reply> call(State* state, detail::Request request,
                                    const std::vector<Tensor>& tensors = {}) {
    if (!state) return Failure{Failure::Kind::Refused, "the engine has been moved from"};
    std::vector<TensorView> views;
    views.reserve(tensors.size());
    for (const Tensor& tensor : tensors) views.push_back(tensor.view());
    request.tensors = views;
    return state->connection.call(request);
  }

  detail::Connection connection;
  GenerationInfo info;
};

GenerationEngine::GenerationEngine(std::unique_ptr<State> state) : state_(std::move(state)) {}
GenerationEngine::GenerationEngine(GenerationEngine&&) noexcept = default;
GenerationEngine& GenerationEngine::operator=(GenerationEngine&&) noexcept = default;
GenerationEngine::~GenerationEngine() = default;

Result<GenerationEngine> GenerationEngine::load(const std::filesystem::path& folder,
                                                const LoadOptions& options) noexcept {
  return detail::guarded([&]() -> Result<GenerationEngine> {
    auto state = std::make_unique<State>(folder, options);
    detail::Request request = {.verb = "engine.load", .communicator = options.communicator};
    if (options.checkpoint) request.settings.emplace_back("checkpoint", *options.checkpoint);
    const Result<detail::Reply> reply = State::call(state.get(), request);
    if (!reply.ok()) return reply.failure();
    const auto number = [&](const char* key) { return std::stoll(reply->values.at(key)); };
    state->info = {.maxBatchTokens = number("max_batch_tokens"),
                   .maxSequences = number("max_sequences"),
                   .maxContext = number("max_context"),
                   .cacheTokens = number("cache_tokens"),
                   .pageTokens = number("page_tokens"),
                   .vocabulary = number("vocabulary"),
                   .stopIds = valuesIn<int32_t>(*reply, "stop_ids")};
    return GenerationEngine(std::move(state));
  });
}

const GenerationInfo& GenerationEngine::info() const noexcept {
  static const GenerationInfo kOfNothing;
  return state_ ? state_->info : kOfNothing;
}

Result<Fit> GenerationEngine::query(const std::vector<Demand>& demands) noexcept {
  return detail::guarded([&]() -> Result<Fit> {
    const Result<detail::Reply> reply =
        State::call(state_.get(), {"engine.query"},
                    {columnOf<int64_t>("ids", demands, &Demand::id),
                     columnOf<int64_t>("lengths", demands, &Demand::tokens)});
    if (!reply.ok()) return reply.failure();
    return static_cast<Fit>(std::stoi(reply->values.at("fit")));
  });
}

Result<std::vector<int32_t>> GenerationEngine::put(const RaggedBatch& batch,
                                                   const std::vector<Sampling>& sampling) noexcept {
  return detail::guarded([&]() -> Result<std::vector<int32_t>> {
    using Descriptor = RaggedBatch::Descriptor;
    // The library refuses it, so that all ranks do.
    detail::Request request = {"engine.put"};
    if (!batch.isFinalized()) request.settings.emplace_back("unfinished", "");
    // A folder of an earlier release refuses these settings, where it would pass over the columns.
    const auto hasPenalty = [](const Sampling& one) { return one.repetitionPenalty.has_value(); };
    if (std::ranges::any_of(sampling, hasPenalty))
      request.settings.emplace_back("repetition_penalty", "");
    if (std::ranges::any_of(sampling, [](const Sampling& one) { return one.minP != 0; })) {
      request.settings.emplace_back("min_p", "");
    }
    const auto penaltyOf = [](const Sampling& one) { return one.repetitionPenalty.value_or(1); };
    const Result<detail::Reply> reply =
        State::call(state_.get(), request,
                    {columnOf<int32_t>("token_ids", batch.tokenIds(), std::identity()),
                     columnOf<int64_t>("ids", batch.sequenceIds(), std::identity()),
                     columnOf<int64_t>("lengths", batch.descriptors(), &Descriptor::length),
                     columnOf<int64_t>("seen", batch.descriptors(), &Descriptor::seen),
                     columnOf<double>("temperature", sampling, &Sampling::temperature),
                     columnOf<int64_t>("top_k", sampling, &Sampling::topK),
                     columnOf<double>("top_p", sampling, &Sampling::topP),
                     columnOf<uint64_t>("seed", sampling, &Sampling::seed),
                     columnOf<double>("min_p", sampling, &Sampling::minP),
                     columnOf<int32_t>("has_penalty", sampling, hasPenalty),
                     columnOf<double>("repetition_penalty", sampling, penaltyOf),
                     columnOf<int64_t>("prompt_tokens", sampling, &Sampling::promptTokens),
                     columnOf<int64_t>("max_new_tokens", sampling, &Sampling::maxNewTokens)});
    if (!reply.ok()) return reply.failure();
    return valuesIn<int32_t>(*reply, "tokens");
  });
}

Result<Tensor> GenerationEngine::logits() noexcept {
  return detail::guarded([&]() -> Result<Tensor> {
    Result<detail::Reply> reply = State::call(state_.get(), {"engine.logits"});
    if (!reply.ok()) return reply.failure();
    return std::move(reply->tensors.at("logits").at(0));
  });
}

Result<void> GenerationEngine::flush(int64_t id) noexcept {
  return detail::guarded([&]() -> Result<void> {
    const Result<detail::Reply> reply =
        State::call(state_.get(), {"engine.flush", {{"id", std::to_string(id)}}});
    return reply.ok() ? Result<void>() : reply.failure();
  });
}

}  // namespace partita::v1
