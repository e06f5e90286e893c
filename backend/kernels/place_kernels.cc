#include "backend/kernels/place_kernels.h"

#include "backend/kernels/hazards.h"
#include "backend/kernels/loop_order.h"
#include "backend/kernels/merge_kernels.h"
#include "base/program/labels.h"

namespace partita::backend {
namespace {

// Before fusing, so that no kernel of theirs takes on work that training needs.
void markOnlyEvaluated(LocalGraph& graph) {
  llvm::DenseSet<const Node*> trained;
  for (Output output : graph.outputs) {
    if (output.op.getLabel() != training::kCorrect) trained.insert(output.node);
  }
  for (Node* node : llvm::reverse(graph.order)) {
    const auto writesTrained = [&](const Pointer& pointer) {
      return pointer.isWritten && trained.contains(pointer.node);
    };
    node->isOnlyEvaluated = node->kind != NodeKind::Assign && !node->isSent &&
                            !trained.contains(node) &&
                            llvm::none_of(node->call.pointers, writesTrained);
    if (node->isOnlyEvaluated) continue;
    for (const Operand& operand : node->operands) trained.insert(operand.node);
    for (const Pointer& pointer : node->call.pointers) trained.insert(pointer.node);
  }
}

PlacedKernel place(const Fusion& fusion) {
  const Node& root = *fusion.roots.front().node;
  // A view that is stored for a library bears the name of its reader, or of nothing.
  return {buildKernel(fusion), root.name.empty() ? "copy" : root.name, root.isOnlyEvaluated,
          root.isInPlace()};
}

// Whether `earlier` took on the work of `later`.
bool merge(PlacedKernel& earlier, const PlacedKernel& later) {
  const auto isShared = [&](const KernelBuffer& buffer) {
    return std::ranges::count(later.kernel.buffers, buffer.node, &KernelBuffer::node) > 0;
  };
  if (earlier.isInPlace || earlier.isOnlyEvaluated != later.isOnlyEvaluated ||
      llvm::none_of(earlier.kernel.buffers, isShared)) {
    return false;
  }
  std::optional<Kernel> merged = mergeKernels(earlier.kernel, later.kernel);
  if (!merged) return false;
  earlier.kernel = *std::move(merged);
  return true;
}

}  // namespace

std::map<int64_t, PlacedKernel> placeKernels(LocalGraph& graph, bool fuses, bool trains) {
  if (trains) markOnlyEvaluated(graph);
  std::deque<Fusion> fusions = fuse(graph, fuses);
  std::map<int64_t, PlacedKernel> kernels;
  Hazards hazards;
  for (int64_t position = 0; !fusions.empty(); ++position) {
    const Node& node = *graph.order[position];
    // Nothing moves out of its piece of a pipeline, or into the loop over microbatches.
    if (node.kind == NodeKind::Piece || node.kind == NodeKind::LoopEnd) hazards.fence(position);
    for (const Pointer& pointer : node.call.pointers) {
      hazards.note(pointer.node, pointer.isWritten, position);
    }
    if (fusions.front().position != position) continue;
    PlacedKernel next = place(fusions.front());
    fusions.pop_front();
    int64_t first = fuses && !next.isInPlace ? position - kFarthestMove : position;
    for (const auto& [buffer, isWritten] : next.kernel.buffers) {
      first = std::max(first, hazards.lastNeededBy(buffer, isWritten));
    }
    auto host = kernels.lower_bound(first);
    while (host != kernels.end() && !merge(host->second, next)) ++host;
    if (host == kernels.end()) host = kernels.emplace(position, std::move(next)).first;
    for (const auto& [buffer, isWritten] : host->second.kernel.buffers) {
      hazards.note(buffer, isWritten, host->first);
    }
  }
  for (auto& [position, placed] : kernels) {
    finishLoops(placed.kernel);
    placed.kernel = withLoopsInMemoryOrder(std::move(placed.kernel));
  }
  return kernels;
}

}  // namespace partita::backend
