#pragma once

// Reads the values that ir::RoutedValues calls routed as rows, and puts a dispatch or a combine
// wherever rows meet a dense value.

#include "backend/graph/local_graph.h"

namespace partita::backend {

// What follows an op's name in those of its buffers.
constexpr const char* kTableSuffix = "/table";
constexpr const char* kRowsSuffix = "/rows";

class RowReader {
 public:
  RowReader(LocalGraph& graph, mlir::ModuleOp module) : graph_(graph), routed_(module) {}

  void enter(const ir::Piece& piece);

  // These two take a node that was read as if all were dense, and is not yet in the graph. The
  // first is for a dispatch, a combine or a grouped dot, and returns the node that has its value.
  Node* addCalls(Node node);
  void fitOperands(Node& node);

  // The dense form of a value's node.
  Node* spread(Node* node, mlir::Value value);

 private:
  // An op's view of some rows, in its factors.
  struct Pairs {
    Factors experts, tokens;
    int bound = 0;
    const RoutedRows* rows = nullptr;

    Factors ofRows(const Factors& dense) const;
  };

  static Pairs pairsOf(Node& node, Factors experts, Factors tokens, const RoutedRows* rows);
  const RoutedRows* rowsOf(const Node& node, const ir::RoutingFactors& factors);
  bool holdsRows(const Node& user, size_t operand, const Factors& experts, const Factors& tokens,
                 const ir::Choices& choices) const;
  Operand asRows(const Node& user, size_t operand, const Pairs& pairs);
  Operand dispatched(const Node& user, Operand values, const Pairs& pairs);
  Node* combined(const Node& user, Operand rows, const Pairs& pairs);

  LocalGraph& graph_;
  const ir::RoutedValues routed_;
  ir::Piece scope_;
  std::map<std::tuple<ir::Piece, Node*, Factors, Dims, Dims>, const RoutedRows*> tables_;
  // Rows take much memory, so only neighbours share them.
  std::tuple<Node*, const RoutedRows*, Factors> lastDispatched_;
  Node* lastDispatch_ = nullptr;
};

}  // namespace partita::backend
