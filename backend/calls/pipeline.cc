// What gathers a step's results from its microbatches and its stages.

#include "backend/calls/calls.h"
#include "backend/step/builder.h"

namespace partita::backend {
namespace {

Pointer denseOperand(LocalGraph& graph, const Node& user, Node* operand) {
  const Operand whole = wholeOperand(operand);
  return densePointer(graph, {.dims = operand->shape(), .name = user.name}, whole, whole.factors);
}

}  // namespace

// A copy, since a microbatch's rows need not start aligned as a kernel's buffers do.
void prepareStack(const Lowering& into, Node& node) {
  Node* rows = node.operands[0].node;
  const Size count = countOf(rows->shape());
  const Affine first = Affine::of(count * Size(Symbol{Symbol::Kind::Microbatch}));
  into.builder.call<step::CopyOp>(node, {denseOperand(into.graph, node, rows), {&node, first}})
      .setCount(count);
}

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::SumStagesOp /*op*/) {
  StageGroup stages;
  Pointer own;
  for (const Operand& part : node.operands) {
    stages.push_back(part.node->stage);
    if (part.node->stage == node.stage) own = denseOperand(into.graph, node, part.node);
  }
  Node* out = addResult(into.graph, node, node.type, node.result);
  auto call = into.builder.call<step::SumStagesOp>(*out, {own, {out}});
  call.setStages(stages);
  call.setCount(countOf(node.shape()));
  return {out};
}

}  // namespace partita::backend
