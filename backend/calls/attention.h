#pragma once

#include "backend/backend.h"
#include "backend/graph/local_graph.h"

namespace partita::backend {

// The factors of each of the five dimensions of one of attention's tensors.
struct Arrangement {
  Factors batch, heads, groups, positions, width;

  // The order in which projections write heads and read them.
  std::vector<Factors> inOrder() const { return {batch, positions, heads, groups, width}; }
  Factors order() const;
  // The order of the log-sum-exp.
  Factors rows() const;
};

// Prepares attention and its gradient. An op's first node makes the call, and each of its nodes
// becomes a view of what that call wrote.
class AttentionCalls {
 public:
  AttentionCalls(LocalGraph& graph, Target target) : graph_(graph), target_(target) {}

  void prepare(Node& node);

 private:
  // The operands as the runtime takes them.
  struct Problem {
    DType type = DType::F32;
    std::vector<Arrangement> arrangements;  // Of the query, key, value, bias and result.
    std::vector<Operand> operands;
  };

  // `count` is that of attention's own operands, which come first.
  Problem problemOf(const Node& node, size_t count, DType outType);
  // Starts a call with the problem and those operands.
  Call startCall(const char* function, const Node& node, const Problem& problem, const Operand& out,
                 const Pointer& logSumExp);
  // These two return a node for each of the op's results.
  std::vector<Node*> addForwardCall(const Node& node);
  std::vector<Node*> addBackwardCall(const Node& node);
  Node* addResult(const Node& node, DType type, const Arrangement& arrangement);

  LocalGraph& graph_;
  Target target_;
  llvm::DenseMap<mlir::Operation*, std::vector<Node*>> results_;
};

}  // namespace partita::backend
