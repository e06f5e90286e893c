#include "python/binding/ranks/child_ranks.h"

#include <sched.h>

#include <algorithm>
#include <thread>

namespace partita::python {
namespace {

using runtime::resident::Socket;

// A signal that another thread gets does not end this one's wait.
constexpr std::chrono::milliseconds kBetweenChecks(50);
constexpr int64_t kCacheLineBytes = 64;

// OpenMP's threads would spin afterwards, on the cores that the ranks then need.
void copyBytes(std::span<const std::byte> from, std::byte* to) {
  // Less is copied before a thread has started, and more threads only wait for the memory.
  constexpr int64_t kLeastShare = 1 << 20, kMostThreads = 8;
  const int64_t bytes = std::ssize(from);
  int64_t threads = 1;
  if (cpu_set_t cores;
      bytes >= 2 * kLeastShare && sched_getaffinity(0, sizeof(cores), &cores) == 0) {
    threads = std::min<int64_t>({bytes / kLeastShare, CPU_COUNT(&cores), kMostThreads});
  }
  const auto copyShare = [&](int64_t share) {
    const int64_t begin = bytes * share / threads, end = bytes * (share + 1) / threads;
    std::copy_n(from.data() + begin, end - begin, to + begin);
  };
  std::vector<std::jthread> helpers;
  for (int64_t share = 1; share < threads; ++share) helpers.emplace_back(copyShare, share);
  copyShare(0);
}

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
      copyBytes({memory_->mapped(0) + offset, room.size()}, room.data());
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
      copyBytes(bytes, memory + offset);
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
