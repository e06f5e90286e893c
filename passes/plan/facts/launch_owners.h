#pragma once

// Which of the model's ops each launch of a finished step works for.

#include "llvm/ADT/StringMap.h"

#include "backend/backend.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

struct LaunchOwner {
  static constexpr int kNoOp = -1;

  int op = kNoOp;  // None in the update, and for a collective or a wait.
  Phase phase = Phase::Forward;
};

class OpNames {
 public:
  // The op that something in the step is named after.
  struct Match {
    int op = LaunchOwner::kNoOp;
    bool isGradient = false;
  };

  // Each of `ops` has a unique name.
  template <class Ops>
  explicit OpNames(const Ops& ops) {
    for (const auto& op : ops) numbers_.try_emplace(op.name, numbers_.size());
  }

  Match match(llvm::StringRef name) const;
  // One for each of a stage's launches. A kernel that several ops share is that of the one whose
  // name it bears, and one that bears no op's name goes with the launch before.
  std::vector<LaunchOwner> ownersOf(const std::vector<backend::Launch>& launches) const;

 private:
  llvm::StringMap<int> numbers_;
};

inline bool computes(const backend::Launch& launch) {
  return launch.turns > 0 && !launch.isWait && launch.collectives.empty() && !launch.stageSum;
}

}  // namespace partita::passes
