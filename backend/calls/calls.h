#pragma once

// Gives the nodes that the runtime computes their calls. Each call reads its operands where they
// lie if it can, and writes in the order that suits it; the node becomes a view of that.

#include "backend/backend.h"
#include "backend/graph/local_graph.h"

namespace partita::backend {

namespace step {
class StepBuilder;
}

// What calls are added to.
struct Lowering {
  LocalGraph& graph;
  step::StepBuilder& builder;
  Target target = Target::Cpu;
};

// Afterwards every output, and all that a call reads, is marked as stored.
void prepareCalls(const Lowering& into, const Options& options);

// In this order, and before the calls are prepared.
void joinProducts(LocalGraph& graph, bool trains);
void joinGradients(LocalGraph& graph);
void joinSlices(LocalGraph& graph);
void splitExchanges(LocalGraph& graph, const Options& options);

// A dot, with the ops after it that the library applies as it writes the result.
struct Product {
  Node* dot = nullptr;
  Node* last = nullptr;  // The node whose value all this computes.
  // These four are in the dot's factors.
  Factors result;
  Operand lhs, rhs;
  std::optional<Operand> bias, residual;
  std::optional<Function> activation;
  std::vector<Node*> absorbed;  // The dot and the ops before `last`.
  bool accumulates = false;     // `last` is the dot's sum over the microbatches.
};

struct Reader {
  Node* node = nullptr;  // Null for an output.
  int64_t distance = 0;  // In the graph's order. Past a fence, it is too far for a move.
};
using Readers = llvm::DenseMap<Node*, std::vector<Reader>>;
Readers findReaders(const LocalGraph& graph);

// Whether a matrix library suits it; other dots are multiplied and summed by generated kernels.
bool isMatrixProduct(const Node& dot);
// `taken` are the ops that other products have absorbed.
Product findProduct(Node& dot, const Readers& readers, const llvm::DenseSet<Node*>& taken);

struct Matrix {
  Pointer first;
  bool isTransposed = false;
  Size pitch, batchStride;
};
// The operand as [batch, rows, columns], which it is copied to if it does not lie so.
Matrix matrixOf(LocalGraph& graph, const Node& dot, const Operand& operand, const Factors& batch,
                const Factors& rows, const Factors& columns);

// These append what the node needs to the graph's order. The caller then appends the node.
void prepareMatmul(const Lowering& into, const Product& product);
void prepareCollective(const Lowering& into, Node& node);
void prepareStack(const Lowering& into, Node& node);
void prepareRoute(const Lowering& into, Node& node);
void prepareRowMove(const Lowering& into, Node& node);  // A dispatch or a combine.
void splitReduction(LocalGraph& graph, Node& reduce);   // For CUDA, where it pays.

// Makes the call that writes `result` add it up over the microbatches. False if it cannot.
bool addsUpInPlace(const Lowering& into, const Node& result);

// An op that has a kernel of its own. Each appends its call, and returns the nodes that hold the
// op's results.
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::AttentionOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::AttentionGradientOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ConvolutionOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::PagedAttentionOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::PoolOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ScatterAddOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ScatterOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::RecurrentOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::RecurrentGradientOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::SumStagesOp op);
std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::TopKOp op);
// Likewise for a node of that kind. With `isSummed`, only a sum over the microbatches reads it.
Node* addGroupedDot(const Lowering& into, const Node& node, bool isSummed);

// A stored result of `node`'s call that lies in `order`.
Node* addResult(LocalGraph& graph, const Node& node, DType type, const Factors& order);
// Puts it in the seat of the op's result of that number, if that has one.
void takeSeat(const LocalGraph& graph, const Node& node, size_t resultIndex, Node& result);
// The operand's elements, dense in `order`.
Pointer densePointer(LocalGraph& graph, const Node& user, const Operand& operand,
                     const Factors& order);

}  // namespace partita::backend
