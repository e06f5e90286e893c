// Walks the graph backwards, so that each node knows where all its readers will read it.

#include "backend/kernels/fusion.h"

#include "backend/graph/view.h"
#include "ir/dialect/fp8.h"

namespace partita::backend {
namespace {

constexpr int kMostNodesInKernel = 128;
constexpr size_t kMostRecomputations = 4;
// A row is the work of one block, so a few long rows would leave most of a GPU idle.
constexpr int64_t kFewRows = 32, kLongRow = 1 << 16;
constexpr int64_t kMostWrittenByBlock = 64;

struct Group {
  Fusion fusion;
  int nodes = 0;
  bool scans = false;
  // Such a kernel takes no reduction, whose spare threads would change a row twice.
  bool isInPlace = false;
};

// A kernel's reading of a node. For each dimension: a loop, kNoLoop, or a lower number that stands
// for some other index.
struct Use {
  int group = 0;
  std::vector<int> at;

  auto operator<=>(const Use&) const = default;
};

// Whether every reader may as well compute it again.
bool isFree(const Node& node) {
  if (node.kind == NodeKind::Map && node.function == Function::Cast) {
    return byteWidth(node.type) >= byteWidth(node.operands[0].node->type);
  }
  if (node.kind == NodeKind::Map && node.function == Function::Rescale) return true;
  if (node.op != nullptr && node.op->hasAttr(ir::kScaleAttr)) return true;
  return node.operands.empty() || isView(node);
}

// Integers and masks that are larger than what they are made from, such as a causal mask.
bool isCheaperToRecompute(const Node& node) {
  const auto isSmaller = [&](const Operand& operand) {
    return node.countOf(operand.factors).largest() < node.countOf(node.result).largest();
  };
  return node.kind == NodeKind::Map && !isFloat(node.type) &&
         llvm::all_of(node.operands, isSmaller);
}

// An expert's activation, in a backward pass that makes it again from the saved projection. Its
// rows are so many that each of a few kernels does better to do the same.
bool isRemadeByReaders(const Node& node, size_t uses) {
  return node.rows != nullptr && node.kind == NodeKind::Map && node.function != Function::Add &&
         node.function != Function::Sub && uses <= kMostRecomputations;
}

class Fuser {
 public:
  Fuser(LocalGraph& graph, bool fuses) : fuses_(fuses) {
    for (int64_t position = std::ssize(graph.order) - 1; position >= 0; --position) {
      Node& node = *graph.order[position];
      if (node.kind == NodeKind::Fence) nextFence_ = position;
      for (const Pointer& pointer : node.call.pointers) firstCallOn_[pointer.node] = position;
      // A kernel may read joint codes whole, and all their parts must then be there.
      if (node.kind == NodeKind::Scratch && isFp8(node.type)) firstCallOn_[&node] = position;
      if (node.isGenerated() && (node.isStored || uses_.contains(&node))) place(node, position);
    }
  }

  std::deque<Fusion> take() {
    std::deque<Fusion> fusions;
    for (Group& group : groups_) fusions.push_front(std::move(group.fusion));
    return fusions;
  }

 private:
  using Uses = std::vector<Use>;

  void place(Node& node, int64_t position) {
    const Uses all(uses_[&node].begin(), uses_[&node].end());
    const bool isCheap = isCheaperToRecompute(node) || isRemadeByReaders(node, all.size());
    if (!node.isStored && (isFree(node) || (fuses_ && isCheap))) {
      passOn(node, all);
      return;
    }
    // Groups are made last to first.
    Uses first = all.empty() && fuses_ ? besideUpdate(node) : all;
    std::erase_if(first, [last = first.empty() ? 0 : first.back().group](const Use& use) {
      return use.group != last;
    });
    const bool mustStore = node.isStored || first.size() < all.size();
    if (fuses_ && !first.empty() && join(node, position, first, mustStore)) {
      node.isStored = mustStore;
      ++groups_[first[0].group].nodes;
      passOn(node, first);
    } else {
      node.isStored = true;
      passOn(node, {startGroup(node, position)});
    }
  }

  // A parameter's new slice, which is about to be gathered, is made by the kernel of its update.
  Uses besideUpdate(const Node& node) const {
    if (groups_.empty() || !firstCallOn_.contains(&node)) return {};
    const Fusion::Root& next = groups_.back().fusion.roots.front();
    if (next.node->kind != NodeKind::Assign || next.node->shape() != node.shape()) return {};
    return {{static_cast<int>(groups_.size()) - 1, next.loops}};
  }

  // Makes the first kernel that reads the node compute it, and store it for the later ones.
  bool join(Node& node, int64_t position, const Uses& uses, bool mustStore) {
    Group& group = groups_[uses[0].group];
    Fusion& fusion = group.fusion;
    const auto call = firstCallOn_.find(node.owner());
    if (node.kind == NodeKind::CumSum || node.isInPlace() ||
        fusion.position > std::min(position + kFarthestMove, nextFence_) ||
        group.nodes >= kMostNodesInKernel ||
        (call != firstCallOn_.end() && call->second < fusion.position)) {
      return false;
    }
    if (fusion.roots[0].node->isOnlyEvaluated != node.isOnlyEvaluated) return false;
    if (node.kind == NodeKind::Reduce) {
      if (uses.size() > 1 || group.scans || group.isInPlace ||
          !adoptColumns(fusion, node, uses[0].at))
        return false;
      if (mustStore) fusion.roots.push_back({&node, uses[0].at});
      return true;
    }
    if (uses.size() > (isCostly(node.function) ? 1 : kMostRecomputations)) return false;
    if (!mustStore) return !isCostly(node.function) || !wouldRepeat(fusion, node, uses[0].at);
    for (const Use& use : uses) {
      const std::optional<std::vector<int>> rest = otherLoops(fusion, use.at);
      // One block would write it all.
      if (rest && rest->empty() && fusion.columns.size() == fusion.loops.size() &&
          countOf(fusion.loops).largest() > kMostWrittenByBlock) {
        return false;
      }
      // A sum down its columns is a poor place to write a tensor.
      const bool walksRows = fusion.columns.empty() || use.at.empty() ||
                             use.at.back() == fusion.columns.back() ||
                             use.at.back() == Fusion::kNoLoop;
      if (rest && (rest->empty() ? walksRows : *rest == ir::sorted(fusion.columns))) {
        fusion.roots.push_back({&node, use.at});
        return true;
      }
    }
    return false;
  }

  // The loops that `at` lacks, if it is made of distinct loops.
  static std::optional<std::vector<int>> otherLoops(const Fusion& fusion,
                                                    const std::vector<int>& at) {
    std::vector<int> rest = ir::firstFactors(fusion.loops.size());
    for (int loop : at) {
      if (loop != Fusion::kNoLoop && std::erase(rest, loop) == 0) return std::nullopt;
    }
    return rest;
  }

  // Whether the kernel has, or can be given, just the reduction's rows and columns.
  static bool adoptColumns(Fusion& fusion, const Node& reduce, const std::vector<int>& at) {
    const std::optional<std::vector<int>> rest = otherLoops(fusion, at);
    const Dims walked = ir::pick(reduce.dims, reduce.walkedFactors());
    if (!rest) return false;
    if (!fusion.columns.empty()) {
      return *rest == fusion.columns && ir::pick(fusion.loops, *rest) == walked;
    }
    if (rest->empty()) {
      fusion.columns = ir::firstFactors(walked.size(), fusion.loops.size());
      llvm::append_range(fusion.loops, walked);
      return true;
    }
    const bool isNarrow =
        reduce.countOf(reduce.result).largest() < kFewRows && countOf(walked).largest() > kLongRow;
    if (isNarrow || ir::pick(fusion.loops, *rest) != walked) return false;
    fusion.columns = *rest;
    return true;
  }

  // What the innermost loop does not change is computed outside it, and so is not repeated much.
  static bool wouldRepeat(const Fusion& fusion, const Node& node, const std::vector<int>& at) {
    const int innermost = fusion.columns.empty() ? fusion.loops.size() - 1 : fusion.columns.back();
    const auto mayChange = [&](int loop) { return loop == innermost || loop < Fusion::kNoLoop; };
    return llvm::any_of(at, mayChange) &&
           countOf(fusion.loops).largest() / fusion.roots[0].node->parts >
               node.countOf(node.result).largest();
  }

  Use startGroup(Node& node, int64_t position) {
    Group& group = groups_.emplace_back(
        Group{.scans = node.kind == NodeKind::CumSum, .isInPlace = node.isInPlace()});
    Fusion& fusion = group.fusion;
    fusion.position = position;
    std::vector<int> loopOf(node.dims.size(), Fusion::kNoLoop);
    const bool walks = node.kind == NodeKind::Reduce || group.scans;
    const Factors walked = walks ? node.walkedFactors() : Factors();
    for (int factor : ir::joined(node.withoutUnits(node.result), walked)) {
      loopOf[factor] = fusion.loops.size();
      fusion.loops.push_back(node.dims[factor]);
    }
    fusion.columns = ir::pick(loopOf, walked);
    fusion.roots.push_back({&node, ir::pick(loopOf, node.result)});
    return {static_cast<int>(groups_.size()) - 1, fusion.roots[0].loops};
  }

  void passOn(const Node& node, const Uses& uses) {
    for (const Use& use : uses) {
      constexpr int kUnset = INT_MIN;
      std::vector<int> byFactor(node.dims.size(), kUnset);
      for (auto [factor, at] : llvm::zip(node.result, use.at)) byFactor[factor] = at;
      if (node.kind == NodeKind::Reduce) {
        const std::vector<int>& columns = groups_[use.group].fusion.columns;
        for (auto [factor, loop] : llvm::zip(node.walkedFactors(), columns))
          byFactor[factor] = loop;
      }
      for (const Operand& operand : node.operands) {
        if (!operand.node->isGenerated()) continue;
        std::vector<int> at;
        for (auto [factor, dim] : llvm::zip(operand.factors, operand.node->shape())) {
          const bool isOwnIndex = byFactor[factor] == kUnset || dim != node.dims[factor];
          at.push_back(dim.isUnit() ? Fusion::kNoLoop
                       : isOwnIndex ? --lastOther_
                                    : byFactor[factor]);
        }
        uses_[operand.node].insert({use.group, std::move(at)});
      }
    }
  }

  bool fuses_;
  std::deque<Group> groups_;
  std::map<const Node*, std::set<Use>> uses_;
  llvm::DenseMap<const Node*, int64_t> firstCallOn_;
  int64_t nextFence_ = std::numeric_limits<int64_t>::max();
  int lastOther_ = Fusion::kNoLoop;
};

}  // namespace

bool isCostly(Function function) {
  const bool isRounding =
      function == Function::Floor || function == Function::Ceil || function == Function::Round;
  const bool isTranscendental = function >= Function::Exp && function <= Function::GeluTanh;
  return (isTranscendental && !isRounding) || function == Function::Pow ||
         function == Function::Atan2 || function == Function::Mod || function == Function::Rem;
}

std::deque<Fusion> fuse(LocalGraph& graph, bool fuses) { return Fuser(graph, fuses).take(); }

}  // namespace partita::backend
