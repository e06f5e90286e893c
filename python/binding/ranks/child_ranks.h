#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>

#include "python/binding/ranks/channel.h"
#include "runtime/resident/shared_memory.h"

namespace partita::python {

// The caller's side of runtime/resident. A call that is interrupted runs on without its results,
// and the next one waits for it.
class ChildRanks : public Channel {
 public:
  ChildRanks(const std::filesystem::path& socket, int count);

  // Takes a rank's connection, if one comes soon. Once all have come, nothing listens any more.
  bool awaitRanks();
  Answer call(VerbCall call, const InterruptCheck& check) override;
  bool isBusy() const { return unanswered_ != nullptr; }
  void releaseMemory();
  // Idle ranks then end by themselves.
  void hangUp();

 private:
  struct Asked {
    std::vector<std::pair<int64_t, std::span<std::byte>>> results;  // And their offsets.
    std::optional<Answer> answer;
  };

  void awaitAnswer(const InterruptCheck& check);

  size_t count_;
  std::optional<runtime::resident::Socket> listener_;
  std::vector<runtime::resident::Socket> ranks_;  // Rank 0 is the first.
  std::unique_ptr<runtime::resident::SharedMemory> memory_;
  std::shared_ptr<Asked> unanswered_;
};

}  // namespace partita::python
