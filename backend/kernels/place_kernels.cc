#include "backend/kernels/place_kernels.h"

#include "llvm/ADT/SetVector.h"

#include "backend/kernels/hazards.h"
#include "backend/kernels/loop_order.h"
#include "backend/kernels/merge_kernels.h"
#include "backend/kernels/prune.h"
#include "base/program/labels.h"
#include "base/support/error.h"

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

// The step's passes check this of whole buffers, and a joint weight's parts are updated one by one.
void checkUpdatesComeLast(const std::deque<Fusion>& fusions) {
  llvm::DenseSet<const Node*> updated;
  for (const Fusion& fusion : fusions) {
    llvm::SmallSetVector<const Node*, 32> computed;
    for (const Fusion::Root& root : fusion.roots) computed.insert(root.node);
    for (size_t at = 0; at < computed.size() && !updated.empty(); ++at) {
      for (const Operand& operand : computed[at]->operands) {
        if (updated.contains(operand.node)) {
          fail(computed[at]->name, " uses ", operand.node->name, " after its update");
        }
        if (!operand.node->isStored) computed.insert(operand.node);
      }
    }
    const Node& root = *fusion.roots.front().node;
    if (root.kind != NodeKind::Assign) continue;
    for (const Operand& target : llvm::drop_end(root.operands, root.operands.size() / 2)) {
      if (target.node->seat.joint != nullptr) updated.insert(target.node);
    }
  }
}

// The rows that all its roots hold, if its first loops walk them.
const RoutedRows* rowsOf(const Fusion& fusion) {
  const RoutedRows* rows = fusion.roots.front().node->rows;
  const auto walksThem = [&](const Fusion::Root& root) {
    if (root.node->rows == nullptr || !root.node->rows->areLike(*rows)) return false;
    const auto lead = root.loops.begin() + 1 + std::ssize(rows->tokens);
    const Factors loops = ir::without({root.loops.begin(), lead}, {Fusion::kNoLoop});
    return loops == ir::firstFactors(loops.size());
  };
  return rows != nullptr && llvm::all_of(fusion.roots, walksThem) ? rows : nullptr;
}

PlacedKernel place(const Fusion& fusion) {
  const Node& root = *fusion.roots.front().node;
  // A view that is stored for a library bears the name of its reader, or of nothing.
  return {buildKernel(fusion), root.name.empty() ? "copy" : root.name, root.isOnlyEvaluated,
          root.isInPlace(), rowsOf(fusion)};
}

// Whether `earlier` took on the work of `later`.
bool merge(PlacedKernel& earlier, const PlacedKernel& later) {
  const auto isShared = [&](const KernelBuffer& buffer) {
    return std::ranges::count(later.kernel.buffers, buffer.node, &KernelBuffer::node) > 0;
  };
  const bool haveSameRows = earlier.rows == nullptr || later.rows == nullptr
                                ? earlier.rows == later.rows
                                : earlier.rows->areLike(*later.rows);
  if (!haveSameRows || earlier.isInPlace || earlier.isOnlyEvaluated != later.isOnlyEvaluated ||
      llvm::none_of(earlier.kernel.buffers, isShared)) {
    return false;
  }
  std::optional<Kernel> merged = mergeKernels(earlier.kernel, later.kernel);
  if (!merged) return false;
  earlier.kernel = *std::move(merged);
  return true;
}

// A merged kernel need not store what only the kernel that it took on would have read.
void dropUnreadResults(const LocalGraph& graph, const llvm::DenseSet<const Node*>& handedOver,
                       std::map<int64_t, PlacedKernel>& kernels) {
  llvm::DenseMap<const Node*, int> users;
  for (const Output& output : graph.outputs) ++users[output.node];
  for (const Node* node : graph.order) {
    for (const Pointer& pointer : node->call.pointers) ++users[pointer.node];
  }
  for (const PlacedKernel& placed : llvm::make_second_range(kernels)) {
    for (const KernelBuffer& buffer : placed.kernel.buffers) ++users[buffer.node];
  }
  for (PlacedKernel& placed : llvm::make_second_range(kernels)) {
    for (const auto& [node, isWritten] : std::vector(placed.kernel.buffers)) {
      if (isWritten && handedOver.contains(node) && users.at(node) == 1 && node->isGenerated() &&
          !node->isInPlace() && !node->isSent) {
        dropResult(placed.kernel, node);
      }
    }
  }
}

}  // namespace

std::map<int64_t, PlacedKernel> placeKernels(LocalGraph& graph, bool fuses, bool trains) {
  if (trains) markOnlyEvaluated(graph);
  std::deque<Fusion> fusions = fuse(graph, fuses);
  if (trains) checkUpdatesComeLast(fusions);
  std::map<int64_t, PlacedKernel> kernels;
  llvm::DenseSet<const Node*> handedOver;  // What kernels read that others took on.
  Hazards hazards;
  int64_t lastGroupedProduct = -1;
  for (int64_t position = 0; !fusions.empty(); ++position) {
    const Node& node = *graph.order[position];
    // Nothing moves out of its piece or its loss's chunk, or into the loop over microbatches.
    if (llvm::is_contained({NodeKind::Piece, NodeKind::LoopEnd, NodeKind::Fence}, node.kind))
      hazards.fence(position);
    for (const Pointer& pointer : node.call.pointers) {
      hazards.note(pointer.node, pointer.isWritten, position);
    }
    if (node.kind == NodeKind::Library && node.rows != nullptr) lastGroupedProduct = position;
    if (fusions.front().position != position) continue;
    PlacedKernel next = place(fusions.front());
    fusions.pop_front();
    int64_t first = fuses && !next.isInPlace ? position - kFarthestMove : position;
    for (const auto& [buffer, isWritten] : next.kernel.buffers) {
      first = std::max(first, hazards.lastNeededBy(buffer, isWritten));
    }
    // Rows that are made again must not move back to the forward pass, and so be saved.
    if (next.rows != nullptr) first = std::max(first, lastGroupedProduct);
    auto host = kernels.lower_bound(first);
    while (host != kernels.end() && !merge(host->second, next)) ++host;
    if (host == kernels.end()) {
      host = kernels.emplace(position, std::move(next)).first;
    } else {
      for (const auto& [buffer, isWritten] : next.kernel.buffers) {
        if (!isWritten) handedOver.insert(buffer);
      }
    }
    for (const auto& [buffer, isWritten] : host->second.kernel.buffers) {
      hazards.note(buffer, isWritten, host->first);
    }
  }
  dropUnreadResults(graph, handedOver, kernels);
  for (auto& [position, placed] : kernels) {
    storePartsLast(placed.kernel);
    finishLoops(placed.kernel);
    if (placed.rows != nullptr) {
      limitToRows(placed.kernel, *placed.rows);
    } else {
      placed.kernel = withLoopsInMemoryOrder(std::move(placed.kernel));
    }
  }
  return kernels;
}

}  // namespace partita::backend
