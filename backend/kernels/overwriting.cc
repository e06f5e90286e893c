// Finds the results that a CUDA kernel may write over one of its operands.

#include "llvm/ADT/MapVector.h"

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

std::vector<int> findOverwrites(const Kernel& kernel) {
  if (kernel.parts.size != 1 && !kernel.has(Opcode::ColumnSum)) return {};
  const CudaShape shape = chooseCudaShape(kernel);
  const int rowsInBlock = shape.rowThreads == 0 ? 1 : shape.blockThreads / shape.rowThreads;
  // Spare threads would read the last row after it has changed.
  const bool repeatsRows =
      !kernel.has(Opcode::ColumnSum) && !countOf(kernel.rows).isMultipleOf(rowsInBlock);
  if (repeatsRows || kernel.has(Opcode::Scan)) return {};
  const Passes plan = planPasses(kernel, shape.keeps);
  const bool hasBarrier = shape.rowThreads > kWarpThreads && !plan.passes[0].reductions.empty();
  const Size elements = countOf(kernel.rows) * countOf(kernel.columns);

  std::vector<int> pairs;
  // By buffer. There are several for one that holds tensors side by side.
  llvm::MapVector<int, std::vector<int>> storesTo;
  for (int id : plan.passes.back().inside) {
    if (kernel.body[id].opcode == Opcode::Store && kernel.levels[id] == Level::InnerColumn) {
      storesTo[kernel.body[id].buffer].push_back(id);
    }
  }
  for (const std::vector<int>& stores : llvm::make_second_range(storesTo)) {
    const Instruction& store = kernel.body[stores.front()];
    const KernelParameter& result = kernel.parameters[store.buffer];
    if (result.count() != elements * std::ssize(stores)) continue;
    for (int buffer = 0; buffer < std::ssize(kernel.parameters); ++buffer) {
      const KernelParameter& operand = kernel.parameters[buffer];
      const auto isSafe = [&](int load) {
        const Instruction& access = kernel.body[load];
        const auto isThere = [&](int id) { return kernel.body[id].index == access.index; };
        return access.buffer != buffer ||
               (load < stores.front() && llvm::any_of(stores, isThere)) ||
               (hasBarrier && stores.size() == 1 &&
                isEarlyLookUp(kernel, plan.passes[0], load, store));
      };
      if (!operand.isWritten && buffer != kernel.limit.table &&
          byteWidth(operand.type) == byteWidth(result.type) &&
          operand.storedCount == result.storedCount &&
          llvm::all_of(llvm::seq<int>(kernel.body.size()), isSafe)) {
        pairs.insert(pairs.end(), {store.buffer, buffer});
      }
    }
  }
  return pairs;
}

}  // namespace partita::backend
