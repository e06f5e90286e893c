#pragma once

// Transposes, broadcasts and slices move no data: whoever reads them strides over what they read.

#include <optional>

#include "backend/graph/local_graph.h"

namespace partita::backend {

// Whether each index of the node's operand is an affine function of the node's own.
bool isView(const Node& node);
Index indexInOperand(const Node& view, const Index& index);

// The index of an operand's elements, with a loop for each of the user's factors.
Index loopIndexOf(const Node& user, const Operand& operand);

// One index for each of the node's factors: 0 for those that its result lacks.
Index indexByFactor(const Node& node, const Index& index);
// The row-major position over whole factors.
Affine flatIndex(const Node& node, const Index& byFactor, const Factors& factors);

// Where the elements of one of `user`'s operands lie.
class View {
 public:
  View(const Node& user, const Operand& operand);
  // Of the elements of `node` at an index that is made of the user's factors.
  View(const Node& user, Node* node, Index index);

  // Whether the library may start here: aligned, and not a small part of something unwritten.
  bool isUsable() const;
  // The stride of the factors as one dimension: 0 if they are broadcast or there are none, and
  // nothing if they do not lie in that order or lie backwards.
  std::optional<Size> strideOf(const Factors& factors) const;
  // Outermost first. Factors whose extent is 1 are dropped.
  Factors inMemoryOrder(const Factors& factors) const;
  bool isDense(const Factors& order) const;
  bool isWeight() const { return base_->kind == NodeKind::Weight; }

  // Its first element. What it is a view of will be stored.
  Pointer use() const;

 private:
  const Node* user_;
  Node* base_;
  Affine offset_;
  std::vector<Size> strides_;  // By factor.
  bool isPart_ = false;
};

// A copy of the operand that lies dense in `order`, which may add factors to broadcast along.
Operand storedCopy(LocalGraph& graph, const Node& user, const Operand& operand,
                   const Factors& order);

// Turns `node` into a view of `source`.
void becomeView(Node& node, const Operand& source, const Dims& dims, const Factors& result);

}  // namespace partita::backend
