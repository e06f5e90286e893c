#include "python/binding/ranks/child_ranks.h"

#include <algorithm>

namespace partita::python {
namespace {

using runtime::resident::Socket;

// A signal that another thread gets does not end this one's wait.
constexpr std::chrono::milliseconds kBetweenChecks(50);
constexpr int64_t kCacheLineBytes = 64;

}  // namespace

ChildRanks::ChildRanks(const std::filesystem::path& socket, int count)
    : count_(count),
      listener_(Socket::listenAt(socket)),
      memory_(std::make_unique<runtime::resident::SharedMemory>()) {}

bool ChildRanks::awaitRanks() {
  if (listener_ && listener_->awaitInput(kBetweenChecks)) {
    Socket rank = listener_->accept();
    const std::optional<std::string> number = rank.receive();
    if (!number || !rank.sendDescriptor(memory_->file())) throw RanksLost();
    ranks_.insert(*number == "0" ? ranks_.begin() : ranks_.end(), std::move(rank));
    if (ranks_.size() == count_) listener_.reset();
  }
  return !listener_;
}

// `check` may run a signal's handler, which may make calls of its own, or hang up.
void ChildRanks::awaitAnswer(const InterruptCheck& check) {
  while (unanswered_) {
    if (!ranks_[0].awaitInput(kBetweenChecks)) {
      check();
      continue;
    }
    const std::optional<std::string> message = ranks_[0].receive();
    if (!message) throw RanksLost();
    const std::shared_ptr<Asked> asked = std::exchange(unanswered_, nullptr);
    asked->answer = runtime::resident::decodeAnswer(*message);
    if (asked->answer->failureKind != 0) return;
    for (const auto& [offset, room] : asked->results) {
      std::copy_n(memory_->mapped(0) + offset, room.size(), room.data());
    }
  }
}

Answer ChildRanks::call(VerbCall call, const InterruptCheck& check) {
  awaitAnswer(check);
  if (ranks_.size() != count_) throw RanksLost();
  runtime::resident::Question question = {std::move(call.verb), std::move(call.settings)};
  if (!call.tensors.empty()) question.settings.emplace_back("shared_memory", "");
  for (const auto& [name, type, shape, bytes] : call.tensors) {
    question.tensors.push_back(
        {name, static_cast<int64_t>(type), shape, question.memoryBytes, std::ssize(bytes)});
    question.memoryBytes += roundUp(std::ssize(bytes), kCacheLineBytes);
  }
  std::byte* memory = memory_->mapped(question.memoryBytes);
  const auto asked = std::make_shared<Asked>();
  for (size_t at = 0; at < call.tensors.size(); ++at) {
    const std::span<const std::byte> bytes = call.tensors[at].bytes;
    const int64_t offset = question.tensors[at].offset;
    if (at < call.tensors.size() - call.resultCount) {
      std::copy_n(bytes.data(), bytes.size(), memory + offset);
    } else {
      asked->results.emplace_back(offset,
                                  std::span(const_cast<std::byte*>(bytes.data()), bytes.size()));
    }
  }
  const std::string message = encode(question);
  unanswered_ = asked;
  for (const Socket& rank : ranks_) {
    if (!rank.send(message)) throw RanksLost();
  }
  try {
    awaitAnswer(check);
  } catch (...) {
    asked->results.clear();
    throw;
  }
  if (!asked->answer) throw RanksLost();
  return *std::move(asked->answer);
}

void ChildRanks::releaseMemory() {
  if (memory_ && !unanswered_) memory_->release();
}

void ChildRanks::hangUp() {
  for (const Socket& rank : ranks_) rank.hangUp();
  ranks_.clear();
  listener_.reset();
  unanswered_.reset();
  memory_.reset();
}

}  // namespace partita::python
