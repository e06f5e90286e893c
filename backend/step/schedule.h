#pragma once

// The step as a list of launches and calls.

#include "backend/backend.h"
#include "backend/step/stages.h"

namespace partita::backend {

enum class Mode { Always, Training, Evaluation };

struct Statement {
  Call call;
  std::string name;  // Of the op that it ends with.
  int64_t collectives = 0;
  bool mayOverlap = false;  // It is a collective that can go into a bucket.
  bool isBucket = false;
  bool isWait = false;    // For a bucket.
  bool isInLoop = false;  // Over microbatches. Those that are come first.
  Mode mode = Mode::Always;
  std::optional<ir::Piece> piece;  // Each one's statements are neighbours.
  // Each pair is a result, and an operand whose memory it may take.
  std::vector<std::pair<Node*, Node*>> overwrites;
  int64_t copies = 1;
  int64_t number = 0;  // In its stage.
};

using Statements = std::vector<Statement>;

struct Schedule {
  std::vector<std::string> kernels;  // The source of each distinct one.
  std::vector<Statements> stages;
};

// The graph's calls must have been prepared.
Schedule scheduleStep(LocalGraph& graph, const Stages& stages, const Options& options);

}  // namespace partita::backend
