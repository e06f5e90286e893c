#include "backend/step/modes.h"

#include "base/program/labels.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

bool changesWeight(const Pointer& pointer) {
  return pointer.isWritten && pointer.node->kind == NodeKind::Weight;
}

llvm::DenseSet<const Node*> findSent(const Stages& stages, bool trains) {
  llvm::DenseSet<const Node*> sent;
  for (const auto& [piece, message] : stages.messages) {
    if (trains || piece.kind == ir::Piece::Kind::Forward) sent.insert_range(message.nodes);
  }
  return sent;
}

// One flag a statement.
std::vector<bool> findNeeded(const LocalGraph& graph, const Stages& stages,
                             const Statements& statements, bool trains) {
  llvm::DenseSet<const Node*> needed = findSent(stages, trains);
  for (Output output : graph.outputs) {
    const llvm::StringRef name = output.op.getLabel();
    const bool isShared = name == training::kLoss || name == training::kCount ||
                          name.starts_with(training::kTermPrefix);
    if (isShared || (name != training::kCorrect) == trains) needed.insert(output.node);
  }
  const auto isWanted = [&](const Pointer& pointer) {
    return changesWeight(pointer) ? trains : pointer.isWritten && needed.contains(pointer.node);
  };
  std::vector<bool> flags(statements.size());
  for (int64_t at = std::ssize(flags) - 1; at >= 0; --at) {
    const Statement& statement = statements[at];
    if (llvm::none_of(statement.call.pointers, isWanted)) continue;
    flags[at] = true;
    for (const Pointer& pointer : statement.call.pointers) {
      if (!trains && changesWeight(pointer)) {
        fail("internal error: evaluating would run the update ", statement.name);
      }
      if (!pointer.isWritten) needed.insert(pointer.node);
    }
  }
  return flags;
}

void checkWeightsAreReadFirst(const Statements& statements) {
  llvm::DenseSet<const Node*> changed;
  for (const Statement& statement : statements) {
    for (const Pointer& pointer : statement.call.pointers) {
      if (!changed.contains(pointer.node)) continue;
      fail("internal error: ", statement.name, " uses ", pointer.node->name, " after its update");
    }
    for (const Pointer& pointer : statement.call.pointers) {
      if (changesWeight(pointer)) changed.insert(pointer.node);
    }
  }
}

}  // namespace

void markOnlyEvaluated(LocalGraph& graph, const Stages& stages) {
  llvm::DenseSet<const Node*> trained = findSent(stages, true);
  for (Output output : graph.outputs) {
    if (output.op.getLabel() != training::kCorrect) trained.insert(output.node);
  }
  for (Node* node : llvm::reverse(graph.order)) {
    const auto writesTrained = [&](const Pointer& pointer) {
      return pointer.isWritten && trained.contains(pointer.node);
    };
    node->isOnlyEvaluated = node->kind != NodeKind::Assign && !trained.contains(node) &&
                            llvm::none_of(node->call.pointers, writesTrained);
    if (node->isOnlyEvaluated) continue;
    for (const Operand& operand : node->operands) trained.insert(operand.node);
    for (const Pointer& pointer : node->call.pointers) trained.insert(pointer.node);
  }
}

void assignModes(const LocalGraph& graph, const Stages& stages, Statements& statements) {
  checkWeightsAreReadFirst(statements);
  const std::vector<bool> trains = findNeeded(graph, stages, statements, true);
  const std::vector<bool> evaluates = findNeeded(graph, stages, statements, false);
  for (auto [at, statement] : llvm::enumerate(statements)) {
    // An evaluation runs no backward piece.
    if (statement.piece && statement.piece->kind == ir::Piece::Kind::Backward) continue;
    statement.mode = !evaluates[at] ? Mode::Training : trains[at] ? Mode::Always : Mode::Evaluation;
  }
}

}  // namespace partita::backend
