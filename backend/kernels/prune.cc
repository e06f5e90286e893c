#include "backend/kernels/prune.h"

namespace partita::backend {
namespace {

// Values stay in their order.
void keepOnly(Kernel& kernel, const std::vector<int>& ids) {
  std::vector<Instruction> old = std::exchange(kernel.body, {});
  std::vector<int> newId(old.size());
  for (const int id : ids) {
    newId[id] = static_cast<int>(kernel.body.size());
    Instruction& moved = kernel.body.emplace_back(std::move(old[id]));
    for (int& argument : moved.arguments) argument = newId[argument];
    for (Affine::Term& term : moved.index.terms) {
      if (term.atom.kind == Atom::Kind::Value) term.atom.id = newId[term.atom.id];
    }
  }
}

// A store to `dropped` is no goal.
void keepNeeded(Kernel& kernel, int dropped) {
  std::vector<bool> isUsed(kernel.body.size());
  for (int id = std::ssize(kernel.body) - 1; id >= 0; --id) {
    const Instruction& instruction = kernel.body[id];
    // No address depends on an index into a table of one entry, but a stray one is still an error.
    if (instruction.opcode == Opcode::CheckIndex && instruction.bound == 1) isUsed[id] = true;
    if (!isUsed[id] && (instruction.opcode < Opcode::Store || instruction.buffer == dropped))
      continue;
    isUsed[id] = true;
    for (int input : instruction.inputs()) isUsed[input] = true;
  }
  std::vector<int> ids = ir::firstFactors(isUsed.size());
  std::erase_if(ids, [&](int id) { return !isUsed[id]; });
  keepOnly(kernel, ids);
}

}  // namespace

void dropUnused(Kernel& kernel) { keepNeeded(kernel, -1); }

void dropResult(Kernel& kernel, const Node* node) {
  const int buffer =
      std::ranges::find(kernel.buffers, node, &KernelBuffer::node) - kernel.buffers.begin();
  keepNeeded(kernel, buffer);
  kernel.buffers.erase(kernel.buffers.begin() + buffer);
  kernel.parameters.erase(kernel.parameters.begin() + buffer);
  for (Instruction& instruction : kernel.body) {
    if (instruction.buffer > buffer) --instruction.buffer;
  }
}

void storePartsLast(Kernel& kernel) {
  std::vector<int> stores(kernel.buffers.size());
  for (const Instruction& instruction : kernel.body) {
    if (instruction.opcode == Opcode::Store) ++stores[instruction.buffer];
  }
  if (*llvm::max_element(stores) < 2) return;
  std::vector<int> ids, last;
  for (auto [id, instruction] : llvm::enumerate(kernel.body)) {
    (instruction.opcode < Opcode::Store ? ids : last).push_back(static_cast<int>(id));
  }
  llvm::append_range(ids, last);
  keepOnly(kernel, ids);
}

}  // namespace partita::backend
