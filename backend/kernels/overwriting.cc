// Finds the results that a CUDA kernel may write over one of its operands.

#include "backend/kernels/cuda_shape.h"
#include "backend/kernels/loop_order.h"

namespace partita::backend {
namespace {

// Whether it picks one element of the row that `store` writes, before the row's first reduction.
bool isEarlyLookUp(const Kernel& kernel, const Pass& first, int load, const Instruction& store) {
  const Affine pick = kernel.body[load].index - store.index.without(kernel.innermost().id);
  if (kernel.columns.size() != 1 || !ir::has(first.before, load) || pick.terms.size() != 1 ||
      pick != Affine::ofValue(pick.terms[0].atom.id)) {
    return false;
  }
  const Instruction& index = kernel.body[pick.terms[0].atom.id];
  return (index.opcode == Opcode::CheckIndex || index.opcode == Opcode::Clamp) &&
         index.bound == kernel.innermost().size && isContiguousAlong(store, kernel.innermost());
}

}  // namespace

std::vector<std::pair<Node*, Node*>> findOverwrites(const Kernel& kernel, const CudaShape& shape) {
  const int rowsInBlock = shape.rowThreads == 0 ? 1 : shape.blockThreads / shape.rowThreads;
  // Spare threads would read the last row after it has changed.
  const bool repeatsRows =
      !kernel.has(Opcode::ColumnSum) && !countOf(kernel.rows).isMultipleOf(rowsInBlock);
  if (repeatsRows || kernel.has(Opcode::Scan)) return {};
  const Passes plan = planPasses(kernel, shape.keeps);
  const bool hasBarrier = shape.rowThreads > kWarpThreads && !plan.passes[0].reductions.empty();
  const Size elements = countOf(kernel.rows) * countOf(kernel.columns);

  std::vector<std::pair<Node*, Node*>> pairs;
  for (int id : plan.passes.back().inside) {
    const Instruction& store = kernel.body[id];
    if (store.opcode != Opcode::Store || kernel.levels[id] != Level::InnerColumn) continue;
    Node* result = kernel.buffers[store.buffer].node;
    if (result->countOf(result->result) != elements) continue;
    for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
      const auto& [operand, isWritten] = kernel.buffers[buffer];
      const auto isSafe = [&](int load) {
        const Instruction& access = kernel.body[load];
        return access.buffer != buffer || (load < id && access.index == store.index) ||
               (hasBarrier && isEarlyLookUp(kernel, plan.passes[0], load, store));
      };
      if (!isWritten && byteWidth(operand->type) == byteWidth(result->type) &&
          operand->largestStoredCount() == result->largestStoredCount() &&
          llvm::all_of(llvm::seq<int>(kernel.body.size()), isSafe)) {
        pairs.emplace_back(result, operand);
      }
    }
  }
  return pairs;
}

}  // namespace partita::backend
