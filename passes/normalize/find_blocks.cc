// A block turns one value into the next. Walking back from two such values in step pairs each op of
// the later block with its twin in the earlier one; where both walks meet the same value, that is
// shared work. Blocks may differ in their constants, and in scales, windows and the like.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/form.h"
#include "passes/normalize/steps.h"

namespace partita::passes {
namespace normalize {
namespace {

// How many earlier ops like a block's last are tried as the end of the block before it.
constexpr int kMostTries = 32;

using Block = std::vector<Operation*>;

struct Facts {
  int kind = 0;   // Equal for ops that may be twins.
  int depth = 0;  // Of the longest path from a source.
  int position = 0;
};

class BlockFinder {
 public:
  explicit BlockFinder(mlir::ModuleOp graph) {
    std::map<std::pair<std::string, std::vector<const void*>>, int> kinds;
    for (Operation& op : ir::bodyOf(graph)) {
      if (op.getNumResults() == 0) continue;
      Facts facts{.position = static_cast<int>(facts_.size())};
      for (Value operand : op.getOperands()) {
        facts.depth = std::max(facts.depth, facts_.at(operand.getDefiningOp()).depth + 1);
      }
      std::vector<const void*> traits{op.getResult(0).getType().getAsOpaquePointer()};
      for (const char* name : {"factors", "axes"}) {
        traits.push_back(op.getAttr(name).getAsOpaquePointer());
      }
      facts.kind = kinds.try_emplace({ir::kindOf(&op), traits}, kinds.size()).first->second;
      facts_[&op] = facts;
      if (deepest_ == nullptr || isShallower(deepest_, &op)) deepest_ = &op;
    }
  }

  // The run that covers most of the graph's longest path, first block first. Of equal runs it is
  // the one that ends last and has the smallest blocks.
  std::vector<Block> findLongestRun() {
    const std::vector<Operation*> path = longestPath();
    std::vector<Block> best;
    size_t covered = 0;
    for (size_t end = 0; end + covered < path.size(); ++end) {
      int tries = 0;
      for (size_t before = end + 1; before < path.size() && tries < kMostTries; ++before) {
        if (facts_.at(path[before]).kind != facts_.at(path[end]).kind) continue;
        ++tries;
        std::vector<Block> run = findRun(path[end], path[before]);
        if (run.size() * (before - end) <= covered) continue;
        covered = run.size() * (before - end);
        best = std::move(run);
      }
    }
    std::ranges::reverse(best);
    return best;
  }

 private:
  struct Twins {
    llvm::DenseMap<Operation*, Operation*> earlier;
    Operation* start = nullptr;  // What the earlier block begins from.
  };

  bool isShallower(Operation* left, Operation* right) const {
    return facts_.at(left).depth < facts_.at(right).depth;
  }

  // From its end.
  std::vector<Operation*> longestPath() const {
    std::vector<Operation*> path;
    for (Operation* op = deepest_; op != nullptr && op->getNumOperands() > 0;) {
      path.push_back(op);
      op = op->getOperand(0).getDefiningOp();
      for (Value operand : path.back()->getOperands()) {
        if (isShallower(op, operand.getDefiningOp())) op = operand.getDefiningOp();
      }
    }
    return path;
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

  // Last block first. Twins have the same place in their blocks.
  std::vector<Block> findRun(Operation* end, Operation* middle) {
    std::vector<Block> run;
    // A pair that has been seen was the tail of a longer run, or of none.
    while (seen_.insert({end, middle}).second) {
      const std::optional<Twins> twins = pairBlocks(end, middle);
      if (!twins) break;
      if (run.empty()) {
        Block last;
        llvm::append_range(last, llvm::make_first_range(twins->earlier));
        std::ranges::sort(last, {}, [&](Operation* op) { return facts_.at(op).position; });
        if (llvm::none_of(last, llvm::IsaPred<ir::ProductOp>)) break;
        run.push_back(std::move(last));
      }
      Block earlier;
      for (Operation* op : run.back()) earlier.push_back(twins->earlier.lookup(op));
      if (earlier.size() != twins->earlier.size() || llvm::is_contained(earlier, nullptr)) break;
      run.push_back(std::move(earlier));
      end = std::exchange(middle, twins->start);
    }
    return run;
  }

  llvm::DenseMap<Operation*, Facts> facts_;
  Operation* deepest_ = nullptr;
  llvm::DenseSet<std::pair<Operation*, Operation*>> seen_;
};

// Puts each parameter that one block alone reads into it, just before its first reader.
void adoptParameters(std::vector<Block>& blocks) {
  llvm::DenseSet<Operation*> seen;
  for (Block& block : blocks) {
    const llvm::DenseSet<Operation*> inside(block.begin(), block.end());
    Block withParameters;
    for (Operation* op : block) {
      for (Value operand : op->getOperands()) {
        Operation* source = operand.getDefiningOp();
        if (llvm::isa<ir::ParameterOp>(source) && seen.insert(source).second &&
            llvm::all_of(source->getUsers(), [&](Operation* by) { return inside.contains(by); })) {
          withParameters.push_back(source);
        }
      }
      withParameters.push_back(op);
    }
    block = std::move(withParameters);
  }
}

// Inputs and what the blocks read, then the blocks, then the rest. Nothing if that cannot be run,
// as when one block's result reaches a later one through an op that is in neither.
std::optional<Block> orderAround(mlir::Block& body, const std::vector<Block>& blocks) {
  llvm::DenseSet<Operation*> inBlocks;
  for (const Block& block : blocks) inBlocks.insert_range(block);
  llvm::DenseSet<Operation*> needed = inBlocks;
  for (Operation& op : llvm::reverse(body)) {
    if (llvm::isa<ir::InputOp>(op)) needed.insert(&op);
    if (!needed.contains(&op)) continue;
    for (Value operand : op.getOperands()) needed.insert(operand.getDefiningOp());
  }
  Block order;
  for (Operation& op : body) {
    if (needed.contains(&op) && !inBlocks.contains(&op)) order.push_back(&op);
  }
  for (const Block& block : blocks) llvm::append_range(order, block);
  for (Operation& op : body.without_terminator()) {
    if (!needed.contains(&op)) order.push_back(&op);
  }

  llvm::DenseSet<Operation*> done;
  const auto isDone = [&](Value operand) { return done.contains(operand.getDefiningOp()); };
  for (Operation* op : order) {
    if (!llvm::all_of(op->getOperands(), isDone) || !done.insert(op).second) return std::nullopt;
  }
  return order;
}

void findBlocks(mlir::ModuleOp graph) {
  ir::eraseUnusedOps(graph);
  mlir::Block& body = ir::bodyOf(graph);
  for (Operation& op : body) op.removeDiscardableAttr(ir::kBlockAttr);
  std::vector<Block> blocks = BlockFinder(graph).findLongestRun();
  if (blocks.empty()) return;
  adoptParameters(blocks);
  const std::optional<Block> order = orderAround(body, blocks);
  if (!order) return;
  for (Operation* op : *order) op->moveBefore(body.getTerminator());
  for (auto [index, block] : llvm::enumerate(blocks)) {
    for (Operation* op : block) ir::setBlock(op, index);
  }
}

}  // namespace
}  // namespace normalize

GraphPass findBlocksPass() {
  return {"partita-find-blocks", "Finds the model's repeated blocks, and lines their ops up",
          normalize::findBlocks};
}

}  // namespace partita::passes
