#include "partita/runtime.h"
#include "runtime/abi/caller/connection.h"

namespace partita::v1 {

Result<Signature> readSignature(const std::filesystem::path& folder) noexcept {
  return detail::guarded([&]() -> Result<Signature> {
    const Result<detail::Reply> reply = detail::Connection(folder, {}).call({"describe"});
    if (!reply.ok()) return reply.failure();
    return detail::signatureIn(*reply);
  });
}

struct CompiledModel::State {
  State(const std::filesystem::path& folder, const LoadOptions& options)
      : connection(folder, options) {}

  detail::Connection connection;
  Signature signature;
};

CompiledModel::CompiledModel(std::unique_ptr<State> state) : state_(std::move(state)) {}
CompiledModel::CompiledModel(CompiledModel&&) noexcept = default;
CompiledModel& CompiledModel::operator=(CompiledModel&&) noexcept = default;
CompiledModel::~CompiledModel() = default;

Result<CompiledModel> CompiledModel::load(const std::filesystem::path& folder,
                                          const LoadOptions& options) noexcept {
  return detail::guarded([&]() -> Result<CompiledModel> {
    auto state = std::make_unique<State>(folder, options);
    detail::Request request = {.verb = "load", .communicator = options.communicator};
    if (options.checkpoint) request.settings.emplace_back("checkpoint", *options.checkpoint);
    const Result<detail::Reply> reply = state->connection.call(request);
    if (!reply.ok()) return reply.failure();
    state->signature = detail::signatureIn(*reply);
    return CompiledModel(std::move(state));
  });
}

const Signature& CompiledModel::signature() const noexcept {
  static const Signature kOfNothing;
  return state_ ? state_->signature : kOfNothing;
}

Result<std::vector<Tensor>> CompiledModel::run(const std::vector<TensorView>& inputs) noexcept {
  return detail::guarded([&]() -> Result<std::vector<Tensor>> {
    if (!state_) return Failure{Failure::Kind::Refused, "the model has been moved from"};
    Result<detail::Reply> reply = state_->connection.call({.verb = "run", .tensors = inputs});
    if (!reply.ok()) return reply.failure();
    return std::move(reply->tensors["output"]);
  });
}

}  // namespace partita::v1
