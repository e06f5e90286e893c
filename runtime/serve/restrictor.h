#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/program/decoding.h"
#include "partita/ragged_batch.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// Works out which tokens the decoding rules penalise or ban next, from each sequence's tokens so
// far. It takes no device memory, and uploads nothing, until a step has such a token.
class Restrictor {
 public:
  // All three outlive it.
  Restrictor(Device& device, const ProgramGeneration& limits, const DecodingRules& rules)
      : device_(device), limits_(limits), rules_(rules) {}

  // Adds tokens to a sequence, which is at `place` in the next step.
  void extend(int64_t id, std::span<const int32_t> tokens, int64_t place,
              const v1::Sampling& sampling);
  // Forgets all but a sequence's first `kept` tokens.
  void truncate(int64_t id, int64_t kept);

  // Queues the next step's restrictions for upload. Empty if it has none.
  Restrictions upload();
  // Once that step has been awaited.
  void clear();

 private:
  struct History {
    std::vector<int32_t> tokens;
    std::vector<uint32_t> seen;  // The set of the first `marked` of them.
    size_t marked = 0;
  };

  int64_t setsOffset() const;
  int64_t setBytes() const;
  RowRestriction& rowAt(int64_t place);
  // Takes the next free set, whose bits are left as they were, and stores its number.
  std::span<uint32_t> takeSet(int32_t& number);
  void penalize(History& history, int64_t place, double penalty);
  void listBans(std::span<const int32_t> tokens, const v1::Sampling& sampling);
  void ban(std::span<const int32_t> tokens, int64_t place, const v1::Sampling& sampling);

  Device& device_;
  const ProgramGeneration& limits_;
  const DecodingRules& rules_;
  std::unordered_map<int64_t, History> histories_;
  std::vector<int64_t> bans_;
  // A RowRestriction for each sequence of the largest step, and then the sets.
  std::byte *onHost_ = nullptr, *onDevice_ = nullptr;
  int32_t sets_ = 0;
};

}  // namespace partita::runtime
