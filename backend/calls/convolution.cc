// Convolutions and pools, in the orders of runtime/core/convolution_calls.h.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/windows.h"

namespace partita::backend {
namespace {

Factors inOrder(std::initializer_list<Factors> groups) {
  Factors all;
  for (const Factors& group : groups) llvm::append_range(all, group);
  return all;
}

Operand converted(LocalGraph& graph, const Node& node, const Operand& operand, DType type) {
  if (operand.node->type == type) return operand;
  return graph.addMap(node, Function::Cast, type, {operand}, operand.factors);
}

DType commonTypeOf(const Node& node) {
  const DType first = node.operands.front().node->type;
  return first == node.operands.back().node->type ? first : DType::F32;
}

void copyWindows(mlir::Operation* from, mlir::Operation* to) {
  for (const mlir::NamedAttribute attribute : ir::windowAttributes(from)) {
    to->setAttr(attribute.getName(), attribute.getValue());
  }
}

}  // namespace

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::ConvolutionOp op) {
  using enum ir::Convolved;
  LocalGraph& graph = into.graph;
  const ir::Convolved gives = op.getGives();
  const ir::ConvolutionFactors of(ir::factorMapOf(op), gives);
  const DType type = commonTypeOf(node);
  const Operand a = converted(graph, node, node.operands[0], type);
  const Operand b = converted(graph, node, node.operands[1], type);

  const Factors input = inOrder({of.batch, of.inputs, of.groups, of.channels});
  const Factors output = inOrder({of.batch, of.outputs, of.groups, of.filters});
  const Factors channelsLast = inOrder({of.groups, of.filters, of.taps, of.channels});
  // cuDNN wants the weight to lie as the data does. oneDNN reorders it anyway.
  const bool isChannelsLast =
      into.target == Target::Cuda || (gives != Weight && View(node, b).isDense(channelsLast));
  const Factors weight =
      isChannelsLast ? channelsLast : inOrder({of.groups, of.filters, of.channels, of.taps});

  const Pointer first = densePointer(graph, node, a, gives == Input ? output : input);
  const Pointer second = densePointer(graph, node, b, gives == Weight ? output : weight);
  Node* out = addResult(graph, node, type == node.type ? type : DType::F32,
                        gives == Output  ? output
                        : gives == Input ? input
                                         : weight);
  auto call = into.builder.call<step::ConvolutionOp>(*out, {first, second, {out}});
  call.setGives(gives);
  call.setBatch(node.countOf(of.batch));
  call.setGroups(node.countOf(of.groups));
  call.setChannels(node.countOf(of.channels));
  call.setFilters(node.countOf(of.filters));
  call.setWeightChannelsLast(isChannelsLast);
  copyWindows(op, call);
  return {out};
}

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::PoolOp op) {
  LocalGraph& graph = into.graph;
  const ir::Pooling pooling = op.getPooling();
  const ir::PoolFactors of(ir::factorMapOf(op), pooling);
  const bool givesPlaces = pooling == ir::Pooling::ArgMax, spreads = ir::spreads(pooling);
  const DType type =
      givesPlaces || node.type == commonTypeOf(node) ? commonTypeOf(node) : DType::F32;

  // All follow the tensor in the input's space, which is the largest.
  const Operand& last = node.operands.back();
  const Factors lying =
      pooling == ir::Pooling::Spread ? node.result : View(node, last).inMemoryOrder(last.factors);
  const auto space = llvm::find_if(lying, [&](int factor) { return ir::has(of.inputs, factor); });
  const Factors inner = ir::without({space, lying.end()}, of.inputs);
  const Factors outer = ir::without(ir::joined({lying.begin(), space}, of.shared), inner);
  const Factors input = inOrder({outer, of.inputs, inner});
  const Factors output = inOrder({outer, of.outputs, inner});

  const auto pointerTo = [&](const Operand& operand, const Factors& order) {
    return densePointer(graph, node, converted(graph, node, operand, type), order);
  };
  const Pointer in = pointerTo(node.operands[0], spreads ? output : input);
  const Pointer compared = node.operands.size() > 1 ? pointerTo(last, input) : Pointer();
  Node* out = addResult(graph, node, givesPlaces ? DType::I64 : type, spreads ? input : output);
  auto call = into.builder.call<step::PoolOp>(*out, {in, compared, {out}});
  call.setPooling(pooling);
  call.setOuter(node.countOf(outer));
  call.setInner(node.countOf(inner));
  call.setAdaptive(op.getAdaptive());
  call.setScale(llvm::APFloat(static_cast<float>(op.getScale().convertToDouble())));
  copyWindows(op, call);
  return {out};
}

}  // namespace partita::backend
