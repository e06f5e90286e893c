#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/core/ranks.h"
#include "runtime/serve/lines.h"
#include "runtime/serve/request.h"

namespace partita::runtime {

// Rank 0 reads requests as they come, and gives every rank those that it does not refuse.
class RequestStream {
 public:
  using OnRefusal = std::function<void(const RefusedRequest&, int64_t lineNumber)>;

  // Only rank 0 has a file, and calls `onRefusal`.
  RequestStream(const Ranks& ranks, const ProgramGeneration& limits, const DecodingRules& rules,
                std::optional<OpenFile> file, OnRefusal onRefusal);

  // Collective. Reads up to `mostLines` of those that are there. If `waits`, it sleeps until
  // there is one.
  std::vector<Request> take(int64_t mostLines, bool waits);
  bool hasEnded() const { return hasEnded_; }

 private:
  const Ranks& ranks_;
  const ProgramGeneration& limits_;
  const DecodingRules& rules_;
  std::optional<LineReader> reader_;
  OnRefusal onRefusal_;
  bool hasEnded_ = false;
};

}  // namespace partita::runtime
