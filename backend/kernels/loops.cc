// Shapes a kernel's loops, and spreads its instructions over them.

#include "backend/kernels/kernel.h"

namespace partita::backend {
namespace {

void mergeLoops(std::vector<Loop>& loops, std::vector<Instruction>& body) {
  for (int outer = std::ssize(loops) - 2; outer >= 0; --outer) {
    const int id = loops[outer].id;
    Loop& inner = loops[outer + 1];
    const auto usesAsOne = [&](const Instruction& instruction) {
      return instruction.index.strideOf(id) == instruction.index.strideOf(inner.id) * inner.size;
    };
    if (!llvm::all_of(body, usesAsOne)) continue;
    for (Instruction& instruction : body) instruction.index = instruction.index.without(id);
    inner.size = inner.size * loops[outer].size;
    loops.erase(loops.begin() + outer);
  }
}

Level levelOf(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.opcode == Opcode::Reduce) return Level::Row;
  if (instruction.opcode == Opcode::Scan || instruction.opcode == Opcode::ColumnSum)
    return Level::InnerColumn;
  Level level = Level::Row;
  for (int input : instruction.inputs()) level = std::max(level, kernel.levels[input]);
  for (const Loop& column : kernel.columns) {
    if (instruction.index.strideOf(column.id).terms.empty()) continue;
    level =
        std::max(level, &column == &kernel.innermost() ? Level::InnerColumn : Level::OuterColumn);
  }
  return level;
}

// How many rounds of reductions each instruction waits for.
std::vector<int> roundsOf(const Kernel& kernel) {
  std::vector<int> rounds;
  for (const Instruction& instruction : kernel.body) {
    int round = 0;
    for (int input : instruction.inputs()) round = std::max(round, rounds[input]);
    rounds.push_back(round + (instruction.opcode == Opcode::Reduce ? 1 : 0));
  }
  return rounds;
}

}  // namespace

std::vector<int> Instruction::inputs() const {
  std::vector<int> all = arguments;
  for (const Affine::Term& term : index.terms) {
    if (term.atom.kind == Atom::Kind::Value) all.push_back(term.atom.id);
  }
  return all;
}

Size KernelParameter::count() const {
  Size product;
  for (const Size& extent : extents) product = product * extent;
  return product;
}

int Kernel::add(const KernelBuffer& buffer) {
  const int at = std::ranges::find(buffers, buffer.node, &KernelBuffer::node) - buffers.begin();
  if (at == buffers.size()) {
    const Node& node = *buffers.emplace_back(buffer).node;
    KernelParameter& parameter =
        parameters.emplace_back(KernelParameter{.type = node.type,
                                                .storedCount = node.largestStoredCount(),
                                                .isFaultSlot = node.kind == NodeKind::FaultSlot});
    for (int factor : node.result) parameter.extents.push_back(node.dims[factor].extent());
  }
  parameters[at].isWritten = buffers[at].isWritten |= buffer.isWritten;
  return at;
}

bool Kernel::has(Opcode opcode) const {
  return llvm::any_of(body, [&](const Instruction& each) { return each.opcode == opcode; });
}

Size countOf(const std::vector<Loop>& loops) {
  Size count;
  for (const Loop& loop : loops) count = count * loop.size;
  return count;
}

void finishLoops(Kernel& kernel) {
  if (kernel.rows.empty() && kernel.columns.empty()) kernel.rows.push_back({0, 1});
  mergeLoops(kernel.rows, kernel.body);
  mergeLoops(kernel.columns, kernel.body);
  if (kernel.columns.empty()) {
    kernel.columns.push_back(kernel.rows.back());
    kernel.rows.pop_back();
  }
  for (const Instruction& instruction : kernel.body) {
    kernel.levels.push_back(levelOf(kernel, instruction));
  }
}

void limitToRows(Kernel& kernel, const RoutedRows& rows) {
  const Size bound = countOf(rows.tokens) * rows.bound().size;
  const std::optional<Size> turns = quotientOf(kernel.outermost().size, bound);
  // A single row has no loop.
  if (!turns || bound == 1) return;
  kernel.limit = {kernel.add({rows.table}), *turns, rows.slots, countOf(rows.experts).largest(),
                  rows.allExperts()};
}

Passes planPasses(const Kernel& kernel, bool keeps) {
  const std::vector<int> rounds = roundsOf(kernel);
  const int count = kernel.body.size();
  Passes plan{std::vector<Pass>(*llvm::max_element(rounds) + 1)};
  std::vector<bool> wasComputed(count);
  for (auto [round, pass] : llvm::enumerate(plan.passes)) {
    std::vector<bool> isNeeded(count);
    for (int id = count - 1; id >= 0; --id) {
      const Instruction& instruction = kernel.body[id];
      const bool isNow = rounds[id] == round;
      if (instruction.opcode == Opcode::Reduce) {
        if (rounds[id] != round + 1) continue;
        pass.reductions.push_back(id);
      } else if (kernel.levels[id] == Level::Row) {
        if (isNow) pass.before.push_back(id);
        continue;
      } else if (!isNeeded[id] && !(isNow && instruction.opcode >= Opcode::Store)) {
        continue;
      } else if (keeps && wasComputed[id] && kernel.levels[id] == Level::InnerColumn) {
        pass.restored.push_back(id);
        plan.kept.insert(id);
        continue;
      } else {
        pass.inside.push_back(id);
        wasComputed[id] = true;
      }
      for (int input : instruction.inputs()) isNeeded[input] = true;
    }
    for (auto* ids : {&pass.before, &pass.restored, &pass.inside, &pass.reductions}) {
      std::ranges::reverse(*ids);
    }
  }
  return plan;
}

}  // namespace partita::backend
