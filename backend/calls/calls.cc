#include "backend/calls/calls.h"

#include "backend/calls/fp8_products.h"
#include "backend/calls/lookups.h"
#include "backend/calls/narrow_weights.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "base/support/error.h"
#include "ir/dialect/annotations.h"

namespace partita::backend {
namespace {

void multiplyAndSum(LocalGraph& graph, Node& dot) {
  const Factors all =
      ir::joined(ir::joined(dot.result, dot.operands[0].factors), dot.operands[1].factors);
  const DType type = isFloat(dot.type) ? DType::F32 : dot.type;
  dot.operands = {graph.addMap(dot, Function::Mul, type, dot.operands, all)};
  dot.kind = NodeKind::Reduce;
  dot.isStored = false;
}

void prepareGather(LocalGraph& graph, Node& gather) {
  gather.faultSlot = graph.addFaultSlot();
  // A rank that holds none of the table still reads an element, and discards it.
  const auto mayBeEmpty = [](const Dim& dim) { return (dim.varies() ? 1 : dim.size) < dim.parts; };
  Operand& table = gather.operands[0];
  if (table.node->isGenerated() && llvm::any_of(table.node->shape(), mayBeEmpty)) {
    table = storedCopy(graph, gather, table, table.factors);
  }
}

// The runtime finds an output at the start of a buffer of the activations.
Node* storedOutput(LocalGraph& graph, Node* node) {
  const auto isPlain = [](const Node& view) {
    if (view.kind != NodeKind::Map || view.function != Function::Copy || view.isStored)
      return false;
    const Operand& source = view.operands[0];
    // A pitch is that of the last dimension.
    const bool keepsPitch = source.node->pitch == 0 || source.factors.back() == view.result.back();
    return view.withoutUnits(source.factors) == view.withoutUnits(view.result) && keepsPitch;
  };
  if (isPlain(*node)) node = node->operands[0].node;
  const Node user{.dims = node->shape(), .name = node->name};
  const Operand whole = wholeOperand(node);
  if (node->kind == NodeKind::Weight || node->seat.joint != nullptr ||
      (isView(*node) && !node->isStored)) {
    return storedCopy(graph, user, whole, whole.factors).node;
  }
  node->isStored = true;
  return node;
}

// Finds the op's overload of addCall.
std::vector<Node*> addCallOf(const Lowering& into, const Node& node) {
  return llvm::TypeSwitch<mlir::Operation*, std::vector<Node*>>(node.op)
      .Case<
#define GET_OP_LIST
#include "ir/dialect/ops.cc.inc"
          >([&](auto op) -> std::vector<Node*> {
        if constexpr (requires { addCall(into, node, op); }) return addCall(into, node, op);
        fail("internal error: ", ir::kindOf(op), " reached the back end");
      });
}

// The node's sum over the microbatches, if that is its only reader.
Node* sumOf(Node& node, const Readers& readers) {
  const auto found = readers.find(&node);
  Node* reader =
      found != readers.end() && found->second.size() == 1 ? found->second[0].node : nullptr;
  return reader != nullptr && reader->kind == NodeKind::Accumulate ? reader : nullptr;
}

// Turns the node into a view of what its call wrote. So too its sum over the microbatches, if the
// call can add to that.
void takeResult(const Lowering& into, Node& node, Node* result, const Readers& readers) {
  const Seat seat = node.seat;
  if (Node* sum = sumOf(node, readers); sum != nullptr && addsUpInPlace(into, *result)) {
    becomeView(*sum, {result, result->result}, result->dims, Factors(node.result));
  }
  becomeView(node, {result, result->result}, result->dims, Factors(node.result));
  // If the call could not write to the seat, a kernel copies.
  if (seat.joint != nullptr && result->seat.joint == nullptr) {
    node.seat = seat;
    node.isStored = true;
  }
}

}  // namespace

Readers findReaders(const LocalGraph& graph) {
  Readers readers;
  llvm::DenseMap<Node*, int64_t> positionOf;
  int64_t position = 0;
  for (Node* node : graph.order) {
    positionOf[node] = position += node->kind == NodeKind::Fence ? kFarthestMove : 1;
    for (const Operand& operand : node->operands) {
      readers[operand.node].push_back({node, positionOf[node] - positionOf[operand.node]});
    }
  }
  for (const Output& output : graph.outputs) readers[output.node].emplace_back();
  return readers;
}

Node* addResult(LocalGraph& graph, const Node& node, DType type, const Factors& order) {
  return graph.add({.kind = NodeKind::Library,
                    .type = type,
                    .dims = node.dims,
                    .operands = node.operands,
                    .result = order,
                    .name = node.name,
                    .isStored = true,
                    .rows = node.rows});
}

void takeSeat(const LocalGraph& graph, const Node& node, size_t resultIndex, Node& result) {
  const auto found = graph.seatedResults.find({node.op, resultIndex});
  if (found == graph.seatedResults.end()) return;
  const Node& seated = *found->second;
  const Factors factors = node.withoutUnits(result.result);
  if (seated.type != result.type ||
      ir::sorted(seated.withoutUnits(seated.result)) != ir::sorted(factors)) {
    return;
  }
  Strides byFactor(std::max(node.dims.size(), seated.dims.size()), 0);
  for (auto [factor, stride] : llvm::zip(seated.result, seated.seat.strides))
    byFactor[factor] = stride;
  result.seat = {seated.seat.joint, seated.seat.start, ir::pick(byFactor, result.result)};
}

bool addsUpInPlace(const Lowering& into, const Node& result) {
  if (result.call.op == nullptr) return false;
  return llvm::TypeSwitch<mlir::Operation*, bool>(result.call.op)
      .Case<step::MatmulOp, step::GroupedMatmulOp, step::ScatterAddOp, step::ConvolutionOp>(
          [&](auto call) {
            if (llvm::isa<step::ConvolutionOp>(call) && result.type != DType::F32) return false;
            call.setAccumulates(true);
            into.builder.bufferOf(result).setKind(step::BufferKind::Sum);
            return true;
          })
      .Default([](mlir::Operation*) { return false; });
}

Pointer densePointer(LocalGraph& graph, const Node& user, const Operand& operand,
                     const Factors& order) {
  const View view(user, operand);
  if (view.isUsable() && view.isDense(order)) return view.use();
  return {storedCopy(graph, user, operand, order).node, {}};
}

void prepareCalls(const Lowering& into, const Options& options) {
  LocalGraph& graph = into.graph;
  if (options.target == Target::Cuda) takeCodes(graph);
  if (options.fusion) joinProducts(graph, options.training.has_value());
  if (options.fusion && options.training) {
    joinGradients(graph);
    joinSlices(graph);
  }
  if (options.countParts) splitExchanges(graph, options);
  holdWeightsNarrow(graph);
  const Readers readers = options.fusion ? findReaders(graph) : Readers();
  llvm::DenseMap<mlir::Operation*, std::vector<Node*>> resultsOf;
  llvm::DenseSet<Node*> taken;
  llvm::DenseMap<Node*, Product> endingAt;
  for (Node* node : std::exchange(graph.order, {})) {
    into.builder.follow(*node);
    if (node->kind == NodeKind::Piece) graph.forgetShared();
    if (node->kind == NodeKind::Dot && isMatrixProduct(*node)) {
      Product product = findProduct(*node, readers, taken);
      taken.insert(product.absorbed.begin(), product.absorbed.end());
      taken.insert(product.last);
      endingAt[product.last] = std::move(product);
    } else if (node->kind != NodeKind::GroupedDot && !taken.contains(node)) {
      widenOperands(into, *node);
      if (node->kind == NodeKind::Dot) multiplyAndSum(graph, *node);
    }

    if (const auto product = endingAt.find(node); product != endingAt.end()) {
      if (isFp8(product->second.lhs.node->type) || isFp8(product->second.rhs.node->type)) {
        prepareFp8Matmul(into, product->second);
      } else {
        prepareMatmul(into, product->second);
      }
    } else if (taken.contains(node)) {
      continue;
    } else if (node->kind == NodeKind::Library) {
      // An op's first node makes the call.
      std::vector<Node*>& results = resultsOf[node->op];
      if (results.empty()) results = addCallOf(into, *node);
      takeResult(into, *node, results[node->resultIndex], readers);
    } else if (node->kind == NodeKind::Collective) {
      prepareCollective(into, *node);
    } else if (node->kind == NodeKind::Stack) {
      prepareStack(into, *node);
    } else if (node->kind == NodeKind::Route) {
      prepareRoute(into, *node);
    } else if (node->kind == NodeKind::Dispatch || node->kind == NodeKind::Combine) {
      prepareRowMove(into, *node);
    } else if (node->kind == NodeKind::GroupedDot) {
      takeResult(into, *node, addGroupedDot(into, *node, sumOf(*node, readers) != nullptr),
                 readers);
    } else if (node->kind == NodeKind::Gather) {
      if (options.training || !lookUpInTiedTable(into, *node, readers)) prepareGather(graph, *node);
    } else if ((node->kind == NodeKind::Reduce || node->kind == NodeKind::CumSum) &&
               node->walkedFactors().empty()) {
      becomeView(*node, Operand(node->operands[0]), Dims(node->dims), Factors(node->result));
    } else if (node->kind == NodeKind::Reduce && options.target == Target::Cuda &&
               node->rows == nullptr) {
      splitReduction(graph, *node);
    }
    graph.order.push_back(node);
  }
  for (Output& output : graph.outputs) {
    // A copy must be made on the stage that has the value.
    if (output.piece) graph.startPiece(output.piece);
    if (output.piece && isNarrow({output.node})) into.builder.enter(ir::pieceOf(output.piece));
    output.node = storedOutput(graph, withValues(into, output.node->name, {output.node}).node);
  }
}

}  // namespace partita::backend
