// A CUDA block takes one row of a reduction, or a few. Where that would leave the GPU idle or its
// loads scattered, many blocks first reduce parts of the rows, and the node reduces their results.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"

namespace partita::backend {
namespace {

constexpr int64_t kBlocksThatFillGpu = 1024;

// Whether the operand's neighbours in memory belong to different rows.
bool walksWithStride(const Node& reduce) {
  const Operand& operand = reduce.operands[0];
  const View view(reduce, operand);
  Factors order = view.inMemoryOrder(operand.factors);
  std::erase_if(order, [&](int factor) { return view.strideOf({factor}) == Size(0); });
  return !order.empty() && ir::has(reduce.result, order.back());
}

// Each block must have enough to read that its result and the second launch cost little.
int64_t partsFor(const Node& reduce) {
  const int64_t rows = reduce.countOf(reduce.result).largest();
  const int64_t columns = reduce.countOf(reduce.walkedFactors()).largest();
  if (rows == 0) return 1;
  if (walksWithStride(reduce)) {
    // The sum may come to share a kernel that has just one block for each part.
    constexpr int64_t kRowsInBlock = 256, kFewestColumns = 32, kFewestElements = 1 << 13;
    const int64_t wanted = rows > kRowsInBlock ? kBlocksThatFillGpu / 4 : kBlocksThatFillGpu;
    return std::min({wanted, columns / kFewestColumns, rows * columns / kFewestElements});
  }
  // Short of these, it is better that the reduction can share a kernel with its readers.
  constexpr int64_t kFewRows = 128, kLongRow = 1 << 17, kFewestColumns = 1 << 13;
  if (rows > kFewRows || columns < kLongRow) return 1;
  return std::min(kBlocksThatFillGpu / rows, columns / kFewestColumns);
}

}  // namespace

void splitReduction(LocalGraph& graph, Node& reduce) {
  const int64_t parts = partsFor(reduce);
  if (parts < 2) return;
  reduce.dims.push_back({.size = parts});
  Node partial = reduce;
  partial.type = isFloat(reduce.type) ? DType::F32 : reduce.type;
  partial.result.insert(partial.result.begin(), static_cast<int>(reduce.dims.size()) - 1);
  partial.parts = parts;
  partial.isStored = true;
  partial.pitch = 0;
  Node* added = graph.add(std::move(partial));
  reduce.operands = {{added, added->result}};
}

}  // namespace partita::backend
