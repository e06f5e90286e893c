#pragma once

// A pipeline's graph, sorted into its stages. Any other graph is one stage.

#include "backend/graph/local_graph.h"
#include "base/program/manifest.h"
#include "ir/dialect/pieces.h"

namespace partita::backend {

// What a piece sends to the next, as one block of memory.
struct Message {
  int64_t bytes = 0;
  std::string name;  // Of its first tensor.
  std::vector<const Node*> nodes;
};

struct StageNodes {
  std::vector<const Node*> nodes;  // Those of its pieces.
  std::vector<Output> outputs;
};

struct Stages {
  Pipeline pipeline;  // Of one microbatch a step, unless there are several stages.
  std::vector<StageNodes> each;
  llvm::DenseMap<const Node*, ir::Piece> pieceOf;
  std::map<ir::Piece, Message> messages;  // By the piece that sends each.
  llvm::DenseMap<const Node*, int64_t> offsetInMessage;

  bool isPipeline() const { return pipeline.stages > 1; }
  const Message& messageOf(const ir::Piece& sender) const;
  // The stages that a StageSum node adds up.
  StageGroup groupOf(const Node& sum) const;
};

// After prepareCalls. Stores what is sent, and gives stacks and sums over stages their calls.
Stages findStages(LocalGraph& graph, const Pipeline& pipeline);

}  // namespace partita::backend
