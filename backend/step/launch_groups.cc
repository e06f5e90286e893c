#include "backend/step/launch_groups.h"

#include "backend/kernels/merge_kernels.h"
#include "runtime/kernels/batch.h"

namespace partita::backend {
namespace {

// A launch's parameters hold 4 KiB.
constexpr size_t kMostBuffersInBatch = 14;
// What is written early takes memory for longer.
constexpr double kLargestEarlyResult = 1 << 16;

struct Placed {
  Kernel kernel;
  std::string name;
  bool isOnlyEvaluated = false, isInPlace = false;
};

// Where each buffer was last written and read, on a walk through the graph's order.
class Hazards {
 public:
  void note(Node* node, bool isWritten, int64_t position) {
    int64_t& last = (isWritten ? written_ : read_)[node];
    last = std::max(last, position);
  }
  void note(const Kernel& kernel, int64_t position) {
    for (const auto& [node, isWritten] : kernel.buffers) note(node, isWritten, position);
  }
  // Nothing moves out of its piece of a pipeline, or into the loop over microbatches.
  void note(const Node& node, int64_t position) {
    if (node.kind == NodeKind::Piece || node.kind == NodeKind::LoopEnd) fence(position);
    for (const Pointer& pointer : node.call.pointers) {
      note(pointer.node, pointer.isWritten, position);
    }
  }
  void fence(int64_t position) { fence_ = position; }

  // The last place that the kernel must not run before.
  int64_t lastNeededBy(const Kernel& kernel) const {
    int64_t last = fence_;
    for (const auto& [node, isWritten] : kernel.buffers) {
      last = std::max(
          {last, written_.lookup_or(node, -1), isWritten ? read_.lookup_or(node, -1) : -1});
    }
    return last;
  }

 private:
  llvm::DenseMap<Node*, int64_t> written_, read_;
  int64_t fence_ = -1;
};

Placed place(const Fusion& fusion) {
  const Node& root = *fusion.roots.front().node;
  // A view that is stored for a library bears the name of its reader, or of nothing.
  return {buildKernel(fusion), root.name.empty() ? "copy" : root.name, root.isOnlyEvaluated,
          root.isInPlace()};
}

bool sharesBuffer(const Kernel& a, const Kernel& b) {
  return llvm::any_of(a.buffers, [&](const KernelBuffer& buffer) {
    return std::ranges::find(b.buffers, buffer.node, &KernelBuffer::node) != b.buffers.end();
  });
}

std::map<int64_t, Placed> buildAndMerge(LocalGraph& graph, bool fuses) {
  std::deque<Fusion> fusions = fuse(graph, fuses);
  std::map<int64_t, Placed> kernels;
  Hazards hazards;
  for (int64_t position = 0; !fusions.empty(); ++position) {
    hazards.note(*graph.order[position], position);
    if (fusions.front().position != position) continue;
    Placed next = place(fusions.front());
    fusions.pop_front();
    const int64_t first = fuses && !next.isInPlace ? std::max(hazards.lastNeededBy(next.kernel),
                                                              position - kFarthestMove)
                                                   : position;
    auto host = kernels.lower_bound(first);
    for (; host != kernels.end(); ++host) {
      Placed& earlier = host->second;
      if (earlier.isInPlace || earlier.isOnlyEvaluated != next.isOnlyEvaluated ||
          !sharesBuffer(earlier.kernel, next.kernel)) {
        continue;
      }
      if (std::optional<Kernel> merged = mergeKernels(earlier.kernel, next.kernel)) {
        earlier.kernel = *std::move(merged);
        break;
      }
    }
    if (host == kernels.end()) host = kernels.emplace(position, std::move(next)).first;
    hazards.note(host->second.kernel, host->first);
  }
  return kernels;
}

bool mayRunEarly(const Kernel& kernel) {
  const auto isCheap = [](const KernelBuffer& buffer) {
    return !buffer.isWritten || buffer.node->kind == NodeKind::Weight || buffer.node->isInPlace() ||
           buffer.node->usualBytes() <= kLargestEarlyResult;
  };
  return kernel.buffers.size() <= kMostBuffersInBatch && llvm::all_of(kernel.buffers, isCheap);
}

}  // namespace

std::map<int64_t, LaunchGroup> groupLaunches(LocalGraph& graph, const Options& options) {
  const bool isCuda = options.target == Target::Cuda;
  std::map<int64_t, Placed> placed = buildAndMerge(graph, options.fusion);
  std::map<int64_t, LaunchGroup> groups;
  // The groups that have room, by what their kernels have in common.
  std::map<std::tuple<std::string, std::string, bool>, std::set<int64_t>> open;
  Hazards hazards;
  for (int64_t position = 0; position < std::ssize(graph.order); ++position) {
    hazards.note(*graph.order[position], position);
    // Moving past a call would undo the order that overlaps collectives.
    if (!graph.order[position]->call.text.empty()) hazards.fence(position);
    const auto found = placed.find(position);
    if (found == placed.end()) continue;
    auto& [kernel, name, isOnlyEvaluated, isInPlace] = found->second;
    finishLoops(kernel);
    KernelSource source = isCuda ? printForCuda(kernel) : printForCpu(kernel);
    int64_t at = position;
    if (isCuda && options.fusion && mayRunEarly(kernel)) {
      std::set<int64_t>& alike = open[{source.text, source.grid(), isOnlyEvaluated}];
      alike.insert(position);
      at = *alike.upper_bound(hazards.lastNeededBy(kernel));
      if (at != position) alike.erase(position);
      if (groups[at].kernels.size() + 1 == kernels::kMostInBatch) alike.erase(at);
    }
    hazards.note(kernel, at);
    if (at == position) groups[at] = {{}, std::move(source), name};
    groups[at].kernels.push_back(std::move(kernel));
  }
  // A kernel has one form, so that the source does not depend on how its launches fall into groups.
  std::set<std::string> batched;
  for (const auto& [position, group] : groups) {
    if (group.kernels.size() > 1) batched.insert(group.source.text);
  }
  for (auto& [position, group] : groups) {
    if (!batched.contains(group.source.text)) continue;
    group.kernels[0].isBatched = true;
    group.source = printForCuda(group.kernels[0]);
  }
  return groups;
}

}  // namespace partita::backend
