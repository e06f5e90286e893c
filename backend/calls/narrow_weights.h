#pragma once

// Weights that stay narrow. Each becomes a node of kind Widen, which is never stored, over a node
// of its bytes: [rows..., pieces, words]. A row has several pieces once its columns are gathered.

#include "backend/calls/calls.h"

namespace partita::backend {

// Bytes are held as this type, which every kernel and transport moves unchanged.
constexpr DType kNarrowWord = DType::I32;

// Whether it is a narrow weight, or a view or a collective of one. For before the next is called.
bool comesFromNarrowWeight(const Node* node);
// Slices, gathers and joins the bytes wherever that can stand for doing so with the values.
void holdWeightsNarrow(LocalGraph& graph);
// Of a collective of such bytes: the dimension that stands for this one of the weight.
int dimensionOfBytes(const Node& collective, int dim);

// Whether it is a node of kind Widen, or a view of one.
bool isNarrow(const Operand& operand);

struct NarrowMatrix {
  Matrix matrix;  // Its pitch and its stride count bytes.
  NarrowRows rows;
};
// The operand as [batch, inner, columns], if a product can read its bytes so.
std::optional<NarrowMatrix> narrowMatrixOf(const Node& dot, const Operand& operand,
                                           const Factors& batch, const Factors& inner,
                                           const Factors& columns);

// For any other reader. If the operand is narrow, this appends a call that widens it.
Operand withValues(const Lowering& into, const std::string& name, const Operand& operand);
// Likewise for all of a node's operands, unless it is a view. A lookup widens only its rows.
void widenOperands(const Lowering& into, Node& node);

}  // namespace partita::backend
