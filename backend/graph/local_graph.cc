#include "backend/graph/local_graph.h"

#include "backend/graph/narrow_rows.h"
#include "backend/graph/row_reader.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

Dims dimsOf(mlir::Value value, const Mesh& mesh, const StepCounts& counts) {
  Dims dims;
  for (auto [size, axes] : llvm::zip(ir::shapeOf(value), ir::layoutOf(value).dims)) {
    dims.push_back({size, axes, mesh.size(axes), counts.of(value, dims.size())});
  }
  return dims;
}

void readConstant(ir::ConstantOp op, Node& node) {
  node.kind = op.getValue().isSplat() ? NodeKind::Splat : NodeKind::Weight;
  if (node.kind == NodeKind::Weight) return;
  if (isFloat(node.type)) {
    node.value.real = *ir::splatOf(op);
  } else {
    const auto bits = op.getValue().getSplatValue<llvm::APInt>();
    node.value.integer = node.type == DType::Bool ? bits.getBoolValue() : bits.getSExtValue();
  }
}

void readKind(mlir::Operation* op, Node& node) {
  llvm::TypeSwitch<mlir::Operation*>(op)
      .Case([&](ir::InputOp) { node.kind = NodeKind::Input; })
      .Case([&](ir::ParameterOp) { node.kind = NodeKind::Weight; })
      .Case([&](ir::ConstantOp constant) { readConstant(constant, node); })
      .Case([&](ir::IotaOp) { node.kind = NodeKind::Iota; })
      .Case([&](ir::ElementwiseOp map) { node.function = map.getFunction(); })
      .Case([&](ir::ReduceOp reduce) {
        node.kind = NodeKind::Reduce;
        node.reduction = static_cast<Reduction>(reduce.getCombiner());
      })
      .Case([&](ir::CumSumOp) { node.kind = NodeKind::CumSum; })
      .Case([&](ir::GatherOp gather) {
        node.kind = NodeKind::Gather;
        node.indexed = ir::factorMapOf(op).onlyInOperand(0);
        node.wraps = gather.getWrap();
      })
      .Case([&](ir::AddPartsOp) { node.function = Function::Add; })
      .Case([&](ir::AccumulateOp) { node.kind = NodeKind::Accumulate; })
      .Case([&](ir::AssignOp) { node.kind = NodeKind::Assign; })
      .Case([&](ir::MicrobatchOp) { node.kind = NodeKind::Microbatch; })
      .Case([&](ir::ReshapeOp) { node.kind = NodeKind::Slice; })
      .Case([&](ir::SliceOp slice) {
        node.kind = NodeKind::Slice;
        node.start = static_cast<int64_t>(slice.getStart());
        node.step = static_cast<int64_t>(slice.getStep());
      })
      .Case([&](ir::ConcatOp) { node.kind = NodeKind::Concat; })
      .Case([&](ir::LocalSliceOp) { node.kind = NodeKind::LocalSlice; })
      .Case([&](ir::DotOp) { node.kind = NodeKind::Dot; })
      .Case([&](ir::CollectiveOp) { node.kind = NodeKind::Collective; })
      .Case([&](ir::SendOp) { node.function = Function::Copy; })
      .Case([&](ir::ReceiveOp) { node.kind = NodeKind::Received; })
      .Case([&](ir::StackOp) { node.kind = NodeKind::Stack; })
      .Default([&](mlir::Operation*) { node.kind = NodeKind::Library; });
}

}  // namespace

int64_t RoutedRows::allExperts() const {
  int64_t count = 1;
  for (const Dim& dim : experts) count *= dim.size;
  return count;
}

Factors Node::ownFactors(size_t operand) const {
  return ir::sorted(ir::without(operands[operand].factors, result));
}

Factors Node::newFactors() const {
  Factors fresh = result;
  for (const Operand& operand : operands) fresh = ir::without(std::move(fresh), operand.factors);
  return ir::sorted(std::move(fresh));
}

Factors Node::walkedFactors() const {
  return withoutUnits(kind == NodeKind::CumSum ? ir::axesOf(op)
                                               : ir::without(operands[0].factors, result));
}

Factors Node::withoutUnits(Factors factors) const {
  std::erase_if(factors, [&](int factor) { return dims[factor].isUnit(); });
  return factors;
}

Size Node::countOf(const Factors& factors) const {
  return backend::countOf(ir::pick(dims, factors));
}

Affine Node::offsetOf(const Index& index) const {
  Affine offset;
  if (seat.joint != nullptr) {
    for (auto [at, stride] : llvm::zip(index, seat.strides)) offset = offset + at * stride;
    return offset + Affine::of(seat.start);
  }
  for (size_t dim = 0; dim < result.size(); ++dim) {
    const bool isPadded = pitch != 0 && dim + 1 == result.size();
    offset = offset * (isPadded ? Size(pitch) : dims[result[dim]].extent()) + index[dim];
  }
  return offset;
}

int64_t Node::largestStoredCount() const {
  const int64_t count = countOf(result).largest();
  return pitch == 0 ? count : count / dims[result.back()].largestExtent() * pitch;
}

double Node::usualBytes() const {
  return static_cast<double>(countOf(result).usual() * byteWidth(type));
}

LocalGraph::LocalGraph(mlir::ModuleOp graph)
    : mesh(ir::meshOf(graph)), generation(ir::generationOf(graph)), counts_(graph) {
  if (ir::hasPieces(graph)) pipeline = ir::pipelineOf(graph);
  llvm::DenseMap<mlir::Value, Node*> nodeOf;
  RowReader rows(*this, graph);
  ir::PieceOp piece;
  // What kernels compute before the first piece, such as a splat, belongs to no stage. So each
  // piece that reads it has its own. This holds the last piece that did.
  llvm::DenseMap<mlir::Value, ir::PieceOp> remadeIn;
  std::optional<int64_t> lossChunk;
  for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
    if (op.getNumOperands() > 0 && lossChunk != ir::lossChunkOf(&op)) {
      lossChunk = ir::lossChunkOf(&op);
      add({.kind = NodeKind::Fence});
    }
    for (const mlir::Value operand : op.getOperands()) {
      const auto made = remadeIn.find(operand);
      if (made == remadeIn.end() || std::exchange(made->second, piece) == piece) continue;
      nodeOf[operand] = read(operand.getDefiningOp(), 0, nodeOf, rows);
    }
    if (auto loop = llvm::dyn_cast<ir::MicrobatchOp>(op)) pipeline.microbatches = loop.getCount();
    if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) {
      outputs.push_back(
          {output, rows.spread(nodeOf.at(output.getValue()), output.getValue()), piece});
    } else if (llvm::isa<ir::EndMicrobatchesOp>(op)) {
      add({.kind = NodeKind::LoopEnd});
    } else if (auto start = llvm::dyn_cast<ir::PieceOp>(op)) {
      startPiece(piece = start);
      rows.enter(ir::pieceOf(piece));
    } else if (op.getNumResults() == 0) {
      read(&op, 0, nodeOf, rows);
    } else {
      for (const auto& [index, result] : llvm::enumerate(op.getResults())) {
        if (op.getNumResults() > 1 && result.use_empty()) continue;
        Node* node = read(&op, index, nodeOf, rows);
        nodeOf[result] = node;
        if (piece) node->stage = ir::pieceOf(piece).stageIn(pipeline);
        if (pipeline.stages > 1 && !piece && node->isGenerated()) remadeIn[result] = nullptr;
        if (llvm::isa<ir::SendOp>(op) && ir::pieceOf(piece).kind != ir::Piece::Kind::Finish) {
          node->isStored = node->isSent = true;
        }
      }
    }
  }
}

Node* LocalGraph::read(mlir::Operation* op, size_t resultIndex,
                       const llvm::DenseMap<mlir::Value, Node*>& nodeOf, RowReader& rows) {
  const mlir::Value value =
      op->getNumResults() > 0 ? op->getResult(resultIndex) : op->getOperand(0);
  Node node{
      .type = ir::dtypeOf(value), .name = ir::nameOf(op), .op = op, .resultIndex = resultIndex};
  readKind(op, node);
  const Factors plain = ir::firstFactors(ir::rankOf(value));
  const ir::FactorMap map = llvm::isa<ir::FactorOp>(op)
                                ? ir::factorMapOf(op)
                                : ir::FactorMap{std::vector(op->getNumOperands(), plain), plain};
  const auto measure = [&](mlir::Value of, const Factors& factors) {
    for (auto [factor, dim] : llvm::zip(factors, dimsOf(of, mesh, counts_))) {
      node.dims.resize(std::max<size_t>(node.dims.size(), factor + 1));
      node.dims[factor] = dim;
    }
  };
  for (auto [operand, factors] : llvm::zip(op->getOperands(), map.operands)) {
    node.operands.push_back({nodeOf.at(operand), factors});
    measure(operand, factors);
  }
  // Last, since a change of layout has the dimensions of its result.
  node.result = map.resultFactors(resultIndex);
  measure(value, node.result);
  node.isStored = !node.isGenerated() || node.isInPlace();
  if (auto parameter = llvm::dyn_cast<ir::ParameterOp>(op)) readNarrowRows(parameter, node);
  if (llvm::isa<ir::RoutingOp>(op)) return rows.addCalls(std::move(node));
  rows.fitOperands(node);
  return llvm::isa<ir::AddPartsOp>(op) ? addInPairs(node) : add(std::move(node));
}

// A product may then take each addition as its residual.
Node* LocalGraph::addInPairs(const Node& sum) {
  Operand total = sum.operands[0];
  for (const Operand& part : llvm::drop_begin(sum.operands)) {
    Node pair = sum;
    pair.operands = {total, part};
    total.node = add(std::move(pair));
  }
  if (total.node->type == sum.type) return total.node;
  return addMap(sum, Function::Cast, sum.type, {total}, sum.result).node;
}

Node* LocalGraph::add(Node node) {
  order.push_back(&nodes_.emplace_back(std::move(node)));
  return order.back();
}

Operand LocalGraph::addMap(const Node& user, Function function, DType type,
                           const std::vector<Operand>& operands, const Factors& result,
                           bool isStored) {
  // Numbering the factors afresh makes equal nodes of different users compare equal.
  Factors all = result;
  for (const Operand& operand : operands) all = ir::joined(std::move(all), operand.factors);
  std::vector<Operand> renumbered = operands;
  for (Operand& operand : renumbered) {
    for (int& factor : operand.factors) factor = llvm::find(all, factor) - all.begin();
  }
  const Dims dims = ir::pick(user.dims, all);
  Node*& node = maps_[{function, type, renumbered, dims, isStored}];
  if (node == nullptr || node->result.size() != result.size()) {
    node = add({.type = type,
                .dims = dims,
                .operands = renumbered,
                .result = ir::firstFactors(result.size()),
                .name = user.name,
                .function = function,
                .isStored = isStored});
    for (const Operand& operand : operands) {
      if (operand.node->rows != nullptr) node->rows = operand.node->rows;
    }
  }
  return {node, result};
}

Operand LocalGraph::addSplat(DType type, double value) {
  Node*& node = splats_[{type, value}];
  if (node == nullptr) {
    node = add({.kind = NodeKind::Splat, .type = type, .value = ir::realAs(type, value)});
  }
  return {node, {}};
}

Node* LocalGraph::addScratch(DType type, int64_t count) {
  return add({.kind = NodeKind::Scratch,
              .type = type,
              .dims = {{count}},
              .result = {0},
              .isStored = true});
}

Node* LocalGraph::addFaultSlot() {
  Node* slot = addScratch(DType::I64, 1);
  slot->kind = NodeKind::FaultSlot;
  return slot;
}

void LocalGraph::startPiece(ir::PieceOp op) {
  add({.kind = NodeKind::Piece, .op = op});
  forgetShared();
}

void LocalGraph::forgetShared() {
  maps_.clear();
  splats_.clear();
}

Operand wholeOperand(Node* node) { return {node, ir::firstFactors(node->result.size())}; }

}  // namespace partita::backend
