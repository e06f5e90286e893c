// A block turns one value into the next. Walking back from two such values in step pairs each op of
// the later block with its twin in the earlier one; where both walks meet the same value, that is
// shared work. Blocks may differ in their constants, in scales, windows and the like, and in
// which of several shared tables they read.

#include "passes/normalize/stacks.h"

#include <climits>

#include "passes/normalize/form.h"

namespace partita::passes::normalize {
namespace {

// How many earlier ops like a block's last are tried as the end of the block before it.
constexpr int kMostTries = 32;

using Path = llvm::ArrayRef<Operation*>;  // From its end.

struct Facts {
  int kind = 0;   // Equal for ops that may be twins.
  int depth = 0;  // Of the longest path from a source.
  int position = 0;
  bool readsParameters = false;  // However indirectly.
};

// Repeated blocks along a path.
struct Run {
  Stack blocks;                // Last block first.
  size_t end = 0, stride = 0;  // The last block's last op on the path, and how many it has there.

  size_t covered() const { return blocks.size() * stride; }
};

class StackFinder {
 public:
  explicit StackFinder(mlir::ModuleOp graph) {
    std::map<std::pair<std::string, std::vector<const void*>>, int> kinds;
    for (Operation& op : ir::bodyOf(graph)) {
      if (op.getNumResults() == 0) continue;
      Facts facts{.position = static_cast<int>(facts_.size())};
      facts.readsParameters = llvm::isa<ir::ParameterOp>(op);
      for (Value operand : op.getOperands()) {
        facts.readsParameters |= facts_.at(operand.getDefiningOp()).readsParameters;
        facts.depth = std::max(facts.depth, facts_.at(operand.getDefiningOp()).depth + 1);
      }
      std::vector<const void*> traits{op.getResult(0).getType().getAsOpaquePointer()};
      for (const char* name : {"factors", "axes"}) {
        traits.push_back(op.getAttr(name).getAsOpaquePointer());
      }
      facts.kind = kinds.try_emplace({ir::kindOf(&op), traits}, kinds.size()).first->second;
      facts_[&op] = facts;
      deepestFirst_.push_back(&op);
    }
    std::ranges::sort(deepestFirst_, {}, [&](Operation* op) {
      return std::pair(-facts_.at(op).depth, facts_.at(op).position);
    });
  }

  // An encoder lies on its decoder's path, and a second tower on a path of its own.
  std::vector<Stack> find() {
    for (Operation* op : deepestFirst_) searchAlong(newPathTo(op));
    return std::move(stacks_);
  }

 private:
  struct Twins {
    llvm::DenseMap<Operation*, Operation*> earlier;
    Operation* start = nullptr;  // What the earlier block begins from.
  };

  bool isShallower(Operation* left, Operation* right) const {
    return facts_.at(left).depth < facts_.at(right).depth;
  }

  // The longest that shares no op with an earlier path.
  std::vector<Operation*> newPathTo(Operation* op) {
    std::vector<Operation*> path;
    while (op != nullptr && op->getNumOperands() > 0 && onPaths_.insert(op).second) {
      path.push_back(std::exchange(op, nullptr));
      for (Value operand : path.back()->getOperands()) {
        Operation* source = operand.getDefiningOp();
        if (!onPaths_.contains(source) && (op == nullptr || isShallower(op, source))) op = source;
      }
    }
    return path;
  }

  // The steps of the path that start from a value and add a branch with a product to it, in order.
  static std::vector<Path> residualStepsOf(Path path) {
    std::vector<Path> steps;
    for (size_t end = 0; end < path.size(); ++end) {
      for (Value operand : path[end]->getOperands()) {
        const Path step = path.drop_front(end).take_until(
            [&](Operation* op) { return op == operand.getDefiningOp(); });
        if (end + step.size() == path.size() ||
            operand.getType() != path[end]->getResultTypes()[0] ||
            llvm::none_of(step.drop_front(), llvm::IsaPred<ir::ProductOp>))
          continue;
        steps.insert(steps.begin(), step);
        end += step.size() - 1;
        break;
      }
    }
    return steps;
  }

  // Dense and expert layers may come in any order, and begin with the same attention. So in a model
  // with experts, a layer begins with each residual step that is like the first.
  std::vector<Path> layersOf(Path path) const {
    if (llvm::none_of(path, llvm::IsaPred<ir::RoutingOp>)) return {};
    const std::vector<Path> steps = residualStepsOf(path);
    const auto kindOf = [&](Operation* op) { return facts_.at(op).kind; };
    std::vector<Path> layers;
    for (const Path step : steps) {
      if (std::ranges::equal(step, steps.front(), {}, kindOf, kindOf)) {
        layers.push_back(step);
      } else if (step.end() == layers.back().begin()) {
        layers.back() = {step.begin(), layers.back().end()};
      }
    }
    return layers.size() < 2 ? std::vector<Path>() : layers;
  }

  // What the layer's end is made from, of all that reads its start.
  Block blockOf(Path layer) const {
    llvm::DenseSet<Operation*> later{*layer.end()}, needed{layer.front()};
    Block block;
    for (Operation* op = *layer.end(); op != layer.front();) {
      op = op->getNextNode();
      const auto isLater = [&](Value operand) { return later.contains(operand.getDefiningOp()); };
      if (llvm::any_of(op->getOperands(), isLater) && later.insert(op).second) block.push_back(op);
    }
    for (Operation* op : llvm::reverse(block)) {
      if (!needed.contains(op)) continue;
      for (Value operand : op->getOperands()) needed.insert(operand.getDefiningOp());
    }
    std::erase_if(block, [&](Operation* op) { return !needed.contains(op); });
    return block;
  }

  void searchAlong(Path path) {
    const std::vector<Path> layers = layersOf(path);
    for (const Path layer : layers) insideLayers_.insert_range(layer.drop_front());
    addRunsAlong(path);
    for (const Path layer : layers) {
      const auto isTaken = [&](Operation* op) { return taken_.contains(op); };
      if (llvm::any_of(layer, isTaken)) continue;
      Block block = blockOf(layer);
      if (llvm::any_of(block, isTaken)) continue;
      taken_.insert_range(block);
      stacks_.push_back({std::move(block)});
    }
  }

  void addRunsAlong(Path path) {
    const auto isTaken = [&](Operation* op) { return taken_.contains(op); };
    while (!(path = path.drop_while(isTaken)).empty()) {
      const Path free = path.take_until(isTaken);
      Run run = findLongestRun(free);
      if (run.blocks.size() < 2) {
        path = path.drop_front(free.size());
        continue;
      }
      yieldToNext(run, free);
      for (const Block& block : run.blocks) taken_.insert_range(block);
      std::ranges::reverse(run.blocks);
      stacks_.push_back(std::move(run.blocks));
    }
  }

  // Of equal runs it is the one that ends last and has the smallest blocks.
  Run findLongestRun(Path path) {
    seen_.clear();
    Run best;
    for (size_t end = 0; end + best.covered() < path.size(); ++end) {
      if (insideLayers_.contains(path[end])) continue;
      int tries = 0;
      for (size_t before = end + 1; before < path.size() && tries < kMostTries; ++before) {
        if (facts_.at(path[before]).kind != facts_.at(path[end]).kind) continue;
        ++tries;
        Run run = findRun(path, end, before - end);
        if (run.covered() > best.covered()) best = std::move(run);
      }
    }
    return best;
  }

  // Dense and expert layers begin with the same attention, so the dense run that ends last ends
  // inside the first expert layer. It is turned back to where that layer begins.
  void yieldToNext(Run& run, Path path) {
    const Run next = findLongestRun(path.take_front(run.end + run.stride));
    if (next.blocks.empty()) return;
    const Block& first = next.blocks.back();
    const auto isShared = [&](Operation* op) { return llvm::is_contained(first, op); };
    const size_t shared = path.drop_front(run.end).take_while(isShared).size();
    const size_t border = run.end + shared;
    if (shared == 0 || shared >= std::min(run.stride, first.size()) ||
        border + run.stride >= path.size()) {
      return;
    }
    seen_.clear();
    Run earlier = findRun(path, border, run.stride);
    if (earlier.covered() == run.covered()) run = std::move(earlier);
  }

  // Whether two ops are tables that blocks of this depth choose between, as layers with and without
  // a window do between their rotations.
  bool areSharedTables(Operation* op, Operation* twin, int blockDepth) const {
    const auto isReadByManyBlocks = [&](Operation* table) {
      int least = INT_MAX, most = 0;
      for (Operation* user : table->getUsers()) {
        if (user->getNumResults() == 0 || !facts_.at(user).readsParameters) continue;
        least = std::min(least, facts_.at(user).depth);
        most = std::max(most, facts_.at(user).depth);
      }
      return most - least >= blockDepth;
    };
    return !facts_.at(op).readsParameters && !facts_.at(twin).readsParameters &&
           (isReadByManyBlocks(op) || isReadByManyBlocks(twin));
  }

  // Pairs the block from `middle` to `end` with the one that ends at `middle`.
  std::optional<Twins> pairBlocks(Operation* end, Operation* middle) const {
    Twins twins;
    llvm::DenseSet<Operation*> inEarlier;
    std::vector<std::pair<Operation*, Operation*>> pending{{end, middle}};
    for (size_t next = 0; next < pending.size(); ++next) {
      const auto [op, twin] = pending[next];
      if (op == middle) {
        if (twins.start != nullptr && twins.start != twin) return std::nullopt;
        twins.start = twin;
        continue;
      }
      if (op == twin) continue;
      if (facts_.at(op).kind != facts_.at(twin).kind ||
          op->getNumOperands() != twin->getNumOperands()) {
        return std::nullopt;
      }
      if (op->getNumOperands() == 0) continue;
      if (areSharedTables(op, twin, facts_.at(end).depth - facts_.at(middle).depth)) continue;
      if (taken_.contains(op) || taken_.contains(twin)) return std::nullopt;
      const auto [known, isNew] = twins.earlier.try_emplace(op, twin);
      if (!isNew && known->second == twin) continue;
      if (!isNew || !inEarlier.insert(twin).second || inEarlier.contains(op) ||
          twins.earlier.contains(twin)) {
        return std::nullopt;
      }
      for (auto [left, right] : llvm::zip(op->getOperands(), twin->getOperands())) {
        pending.emplace_back(left.getDefiningOp(), right.getDefiningOp());
      }
    }
    if (twins.start == nullptr || inEarlier.contains(twins.start)) return std::nullopt;
    return twins;
  }

  Run findRun(Path path, size_t place, size_t stride) {
    Run run{.end = place, .stride = stride};
    Stack& blocks = run.blocks;
    Operation* end = path[place];
    Operation* middle = path[place + stride];
    // A pair that has been seen was the tail of a longer run, or of none.
    while (seen_.insert({end, middle}).second) {
      const std::optional<Twins> twins = pairBlocks(end, middle);
      if (!twins) break;
      if (blocks.empty()) {
        Block last;
        llvm::append_range(last, llvm::make_first_range(twins->earlier));
        std::ranges::sort(last, {}, [&](Operation* op) { return facts_.at(op).position; });
        if (llvm::none_of(last, llvm::IsaPred<ir::ProductOp>)) break;
        blocks.push_back(std::move(last));
      }
      Block earlier;
      for (Operation* op : blocks.back()) earlier.push_back(twins->earlier.lookup(op));
      if (earlier.size() != twins->earlier.size() || llvm::is_contained(earlier, nullptr)) break;
      blocks.push_back(std::move(earlier));
      end = std::exchange(middle, twins->start);
    }
    return run;
  }

  llvm::DenseMap<Operation*, Facts> facts_;
  std::vector<Operation*> deepestFirst_;
  llvm::DenseSet<Operation*> onPaths_, taken_, insideLayers_;
  llvm::DenseSet<std::pair<Operation*, Operation*>> seen_;
  std::vector<Stack> stacks_;
};

}  // namespace

std::vector<Stack> findStacks(mlir::ModuleOp graph) { return StackFinder(graph).find(); }

}  // namespace partita::passes::normalize
