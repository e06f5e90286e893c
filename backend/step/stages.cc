#include "backend/step/stages.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/calls/calls.h"
#include "backend/graph/spelling.h"
#include "backend/step/buffer_plan.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

Pointer denseOperand(LocalGraph& graph, const Node& user, Node* operand) {
  const Operand whole = wholeOperand(operand);
  return densePointer(graph, {.dims = operand->shape(), .name = user.name}, whole, whole.factors);
}

// A copy, since a microbatch's rows need not start aligned as a kernel's buffers do.
void prepareStack(LocalGraph& graph, Node& stack) {
  Node* rows = stack.operands[0].node;
  const Size count = countOf(rows->shape());
  const Affine first = Affine::of(count * Size(Symbol{Symbol::Kind::Microbatch}));
  stack.call = {concat("step.copy(@, @, ", (count * byteWidth(stack.type)).text(), ");"),
                {{&stack, first, true}, denseOperand(graph, stack, rows)}};
}

void prepareStageSum(LocalGraph& graph, Node& sum, const Stages& stages) {
  const auto own = llvm::find_if(sum.operands, [&](const Operand& part) {
    return stages.pieceOf.at(part.node) == stages.pieceOf.at(&sum);
  });
  const StageGroup group = stages.groupOf(sum);
  sum.call = {
      concat("step.allReduceStages(", axesText({group.begin(), group.end()}), ", ",
             enumText(sum.type), ", Reduction::Sum, ", countOf(sum.shape()).text(), ", @, @);"),
      {denseOperand(graph, sum, own->node), written(&sum)}};
}

void addToMessage(Node& node, const ir::Piece& sender, Stages& stages) {
  node.isStored = true;
  Message& message = stages.messages[sender];
  if (message.nodes.empty()) message.name = node.name;
  message.nodes.push_back(&node);
  const int64_t offset = stages.offsetInMessage[&node] = roundUp(message.bytes, kBufferAlignment);
  message.bytes = offset + node.largestStoredCount() * byteWidth(node.type);
}

}  // namespace

const Message& Stages::messageOf(const ir::Piece& sender) const {
  static const Message kNone;
  const auto found = messages.find(sender);
  return found == messages.end() ? kNone : found->second;
}

StageGroup Stages::groupOf(const Node& sum) const {
  StageGroup group;
  for (const Operand& part : sum.operands) group.push_back(pieceOf.at(part.node).index);
  return group;
}

Stages findStages(LocalGraph& graph, const Pipeline& pipeline) {
  const bool isCut =
      llvm::is_contained(llvm::map_range(graph.order, std::mem_fn(&Node::kind)), NodeKind::Piece);
  Stages stages;
  if (isCut) stages.pipeline = pipeline;
  stages.each.resize(stages.pipeline.stages);
  std::optional<ir::Piece> piece;
  for (Node* node : std::exchange(graph.order, {})) {
    if (node->kind == NodeKind::Piece) {
      piece = ir::pieceOf(llvm::cast<ir::PieceOp>(node->op));
      graph.forgetShared();
    }
    if (piece) stages.pieceOf[node] = *piece;
    const size_t first = graph.order.size();
    if (node->kind == NodeKind::Stack) {
      prepareStack(graph, *node);
    } else if (node->kind == NodeKind::StageSum) {
      prepareStageSum(graph, *node, stages);
    } else if (llvm::isa_and_present<ir::SendOp>(node->op) &&
               piece->kind != ir::Piece::Kind::Finish) {
      addToMessage(*node, *piece, stages);
    }
    graph.order.push_back(node);
    for (const Node* added : llvm::drop_begin(graph.order, first)) {
      if (piece) stages.pieceOf[added] = *piece;
      stages.each[piece.value_or(ir::Piece()).stageIn(stages.pipeline)].nodes.push_back(added);
    }
  }
  for (const Output& output : graph.outputs) {
    const int64_t stage = stages.pieceOf.lookup(output.node).stageIn(stages.pipeline);
    stages.each[stage].outputs.push_back(output);
  }
  return stages;
}

}  // namespace partita::backend
