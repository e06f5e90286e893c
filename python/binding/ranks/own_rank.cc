#include "python/binding/ranks/own_rank.h"

#include "python/binding/ranks/world.h"

namespace partita::python {

OwnRank::OwnRank(const std::filesystem::path& folder, v1::LoadOptions options)
    : communicator_(options.communicator) {
  options.note = [this](const std::string& note) { notes_.push_back(note); };
  connection_ = std::make_unique<v1::detail::Connection>(folder, std::move(options));
}

Answer OwnRank::call(VerbCall call, const InterruptCheck& /*check*/) {
  if (!connection_) throw RanksLost("the program is closed");
  v1::Result<v1::detail::Reply> reply = connection_->call(
      {std::move(call.verb), std::move(call.settings), call.tensors, communicator_});
  Answer answer = {.notes = std::exchange(notes_, {})};
  if (!reply.ok()) {
    const v1::Failure& failure = reply.failure();
    if (!failure.isShared) {
      // Closing might wait for the others, who are elsewhere or gone.
      [[maybe_unused]] const auto* abandoned = connection_.release();
      World::joined().markBroken();
      throw RanksLost(failure.message);
    }
    answer.failureKind = static_cast<int64_t>(failure.kind);
    answer.failure = failure.message;
    return answer;
  }
  answer.values = std::move(reply->values);
  for (const auto& [key, tensors] : reply->tensors) {
    for (const v1::Tensor& tensor : tensors) {
      answer.tensors[key].push_back({tensor.name, static_cast<int64_t>(tensor.type), tensor.shape});
    }
  }
  return answer;
}

}  // namespace partita::python
