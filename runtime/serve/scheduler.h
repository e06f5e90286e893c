#pragma once

#include <deque>
#include <functional>

#include "runtime/serve/engine.h"
#include "runtime/serve/request.h"

namespace partita::runtime {

// Continuous batching, first come first served. The oldest request is never held back, so every
// request that fits in the empty cache finishes. Its choices depend only on the calls that it gets.
class Scheduler {
 public:
  struct Listener {
    std::function<void(const Request&)> onToken, onFinish;
  };

  Scheduler(Engine& engine, Listener listener) : engine_(engine), listener_(std::move(listener)) {}

  // The request is one that parseRequest would give.
  void add(Request request);
  bool isIdle() const { return running_.empty() && waiting_.empty(); }
  // How many more could start in the next step.
  int64_t vacancies() const;
  // Collective.
  void step();

  // How often a request has lost its pages, and had to compute them again.
  int64_t evictions() const { return evictions_; }

 private:
  struct Sequence {
    int64_t id = 0;
    Request request;
  };

  int64_t mostRunning() const;
  int64_t uncachedTokens(const Sequence& sequence) const;
  bool admitNext();
  bool makeRoom(size_t place);
  void fillBatch();
  void accept(Request& request, int32_t token);

  Engine& engine_;
  Listener listener_;
  // Oldest first. Those that hold pages are older than all that wait.
  std::vector<Sequence> running_;
  std::deque<Sequence> waiting_;
  int64_t nextId_ = 0, evictions_ = 0;
};

}  // namespace partita::runtime
