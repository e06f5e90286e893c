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
};

// Prepares attention, and later its gradients, which need what the forward call left.
class AttentionCalls {
 public:
  // Looks ahead for the gradients.
  AttentionCalls(LocalGraph& graph, Target target);

  void prepare(Node& node);
  // The first of an op's gradients makes the call that computes all three.
  void prepareGradient(Node& node);

 private:
  struct Forward {
    DType type = DType::F32;
    std::vector<Arrangement> arrangements;  // Of the query, key, value, bias and result.
    Node* statistics = nullptr;
    std::vector<Node*> gradients;
  };

  // Starts a call with the problem and the forward operands, which come first in `operands`.
  Call startCall(const char* function, const Node& node, const Forward& forward,
                 std::vector<Operand>& operands, const Operand& out);
  void addBackwardCall(const Node& node, Forward& forward);
  Node* addResult(const Node& node, DType type, const Arrangement& arrangement);

  LocalGraph& graph_;
  Target target_;
  std::map<const Node*, const Node*> forwardOf_;
  std::map<const Node*, Forward> differentiated_;
};

}  // namespace partita::backend
