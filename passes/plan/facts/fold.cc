#include "passes/plan/facts/fold.h"

#include <map>

#include "ir/dialect/weight_notes.h"

namespace partita::passes {
namespace {

constexpr int kFewestBlocks = 4;

struct Block {
  int start = 0, size = 0;  // Its ops.
  int first = 0;            // The first block of its stack.
  int keptFor = 0;          // The block that stands for it.
  bool isFolded = false;    // Whether its stack is.
};

bool isReturned(const ValueFacts& value) {
  return value.isOutput && llvm::any_of(value.op->getUsers(), [](mlir::Operation* user) {
           auto output = llvm::dyn_cast<ir::OutputOp>(user);
           return output && !ir::isNextValue(output);
         });
}

class Folder {
 public:
  explicit Folder(const GraphFacts& model) : model_(model) {}

  std::optional<Folding> fold() {
    findBlocks();
    for (int first = 0, end = 0; first < std::ssize(blocks_); first = end) {
      while (end < std::ssize(blocks_) && blocks_[end].first == first) ++end;
      foldStack(first, end - 1);
    }
    if (llvm::none_of(blocks_, std::mem_fn(&Block::isFolded))) return std::nullopt;
    number();
    connect();
    findExpertLayers(folding_.graph);
    return std::move(folding_);
  }

 private:
  int blockOf(int op) const { return blockOfOps_[op]; }
  int twinOf(int op, int block) const {
    return op - blocks_[blockOf(op)].start + blocks_[block].start;
  }
  bool isKept(int block) const { return block == kNoBlock || blocks_[block].keptFor == block; }
  bool areOfOneStack(int block, int other) const {
    return block != kNoBlock && other != kNoBlock && blocks_[block].first == blocks_[other].first;
  }
  // The block whose choices this one shares, or kNoBlock.
  int leaderOf(int block) const {
    const bool follows =
        block != kNoBlock && blocks_[block].isFolded && blocks_[block].first != block;
    return follows ? blocks_[block].first : kNoBlock;
  }

  // The block that makes the value, or that alone reads the parameter.
  int homeOf(int index) const {
    const ValueFacts& value = model_.values[index];
    if (value.producer >= 0) return blockOf(value.producer);
    if (value.kind == ValueFacts::Kind::Input || value.uses.empty()) return kNoBlock;
    const int block = blockOf(value.uses.front().op);
    return blockOf(value.uses.back().op) == block ? block : kNoBlock;
  }

  int twinOfValue(int index, int block) const {
    const ValueFacts& value = model_.values[index];
    if (value.producer >= 0) return model_.ops[twinOf(value.producer, block)].result;
    const Use& use = value.uses.front();
    return model_.ops[twinOf(use.op, block)].operands[use.operand];
  }

  // A stack is a run of blocks that lie end to end, each reading the last, and whose ops pair off.
  void findBlocks() {
    for (int op = 0; op < std::ssize(model_.ops); ++op) {
      const int marked = model_.ops[op].block;
      const int next = static_cast<int>(blocks_.size());
      if (marked != kNoBlock && (op == 0 || model_.ops[op - 1].block != marked))
        blocks_.push_back({.start = op, .first = next, .keptFor = next});
      if (marked != kNoBlock) ++blocks_.back().size;
      blockOfOps_.push_back(marked == kNoBlock ? kNoBlock : static_cast<int>(blocks_.size()) - 1);
    }
    for (size_t block = 1; block < blocks_.size(); ++block) {
      if (continues(blocks_[block - 1], blocks_[block]))
        blocks_[block].first = blocks_[block - 1].first;
    }
  }

  bool continues(const Block& before, const Block& block) const {
    if (block.start != before.start + before.size || block.size != before.size) return false;
    // Two towers may be alike.
    const auto isFromBefore = [&](int value) {
      return value != kMadeInPlace && model_.values[value].producer >= before.start &&
             model_.values[value].producer < block.start;
    };
    const auto readsBefore = [&](int at) {
      return llvm::any_of(model_.ops[block.start + at].operands, isFromBefore);
    };
    return llvm::any_of(llvm::seq(block.size), readsBefore) &&
           llvm::all_of(llvm::seq(block.size), [&](int at) {
             const OpFacts& op = model_.ops[block.start + at];
             const OpFacts& twin = model_.ops[before.start + at];
             return op.kind == twin.kind && op.rule.sizes == twin.rule.sizes &&
                    op.rule.operands == twin.rule.operands;
           });
  }

  void foldStack(int first, int last) {
    if (last - first + 1 < kFewestBlocks || !isChain(first, last)) return;
    std::map<Shape, int> kinds;
    for (int block = first + 1; block < last; ++block)
      blocks_[block].keptFor = kinds.try_emplace(kindOf(block), block).first->second;
    for (int block = first; block <= last; ++block)
      blocks_[block].isFolded = std::ssize(kinds) < last - first - 1;
  }

  // Whether only a block itself and the next read what it makes, the last block aside.
  bool isChain(int first, int last) const {
    return llvm::all_of(llvm::seq<int>(model_.values.size()), [&](int index) {
      const int home = homeOf(index);
      const ValueFacts& value = model_.values[index];
      if (home < first || home >= last) return true;
      return !isReturned(value) && llvm::all_of(value.uses, [&](const Use& use) {
        return blockOf(use.op) == home || blockOf(use.op) == home + 1;
      });
    });
  }

  // Equal for blocks that cost the same.
  Shape kindOf(int block) const {
    Shape kind;
    const Block& own = blocks_[block];
    for (const OpFacts& op : llvm::ArrayRef(model_.ops).slice(own.start, own.size)) {
      kind.push_back(op.type);
      for (int operand : op.operands) {
        const int home = operand == kMadeInPlace ? kNoBlock : homeOf(operand);
        if (!areOfOneStack(home, block)) {
          kind.insert(kind.end(), {-1, operand});
          continue;
        }
        const ValueFacts& value = model_.values[operand];
        const int anchor = value.producer >= 0 ? value.producer : value.uses.front().op;
        kind.insert(kind.end(), {block - home, twinOf(anchor, own.first), value.producer >= 0,
                                 value.hasGradient, value.elementBytes,
                                 std::bit_cast<int64_t>(value.narrowBytes)});
      }
    }
    return kind;
  }

  void number() {
    auto& [graph, opImages, valueImages] = folding_;
    graph = {.classes = model_.classes,
             .batch = model_.batch,
             .constantBytes = model_.constantBytes,
             .rows = model_.rows};
    for (auto [index, op] : llvm::enumerate(model_.ops)) {
      const int block = blockOf(index);
      opImages.push_back(isKept(block) ? static_cast<int>(graph.ops.size())
                                       : opImages[twinOf(index, blocks_[block].keptFor)]);
      if (isKept(block)) graph.ops.push_back(op);
    }
    for (auto [index, value] : llvm::enumerate(model_.values)) {
      valueImages.push_back(static_cast<int>(graph.values.size()));
      if (isKept(homeOf(index))) graph.values.push_back(value);
    }
    for (auto [index, image] : llvm::enumerate(valueImages)) {
      const int home = homeOf(index);
      if (!isKept(home)) image = valueImages[twinOfValue(index, blocks_[home].keptFor)];
    }
  }

  void connect() {
    auto& [graph, opImages, valueImages] = folding_;
    for (ValueFacts& value : graph.values) {
      value.uses.clear();
      if (value.producer >= 0) value.producer = opImages[value.producer];
      if (value.mainUse) value.mainUse->op = opImages[value.mainUse->op];
    }
    int before = kNoBlock, current = kNoBlock;  // Kept blocks.
    for (auto [index, original] : llvm::enumerate(model_.ops)) {
      if (!isKept(blockOf(index))) continue;
      if (blockOf(index) != current) before = std::exchange(current, blockOf(index));
      OpFacts& op = graph.ops[opImages[index]];
      op.result = valueImages[op.result];
      for (auto [position, operand] : llvm::enumerate(op.operands)) {
        if (operand == kMadeInPlace) continue;
        const int home = homeOf(operand);
        const bool isHandedOn =
            home != current && areOfOneStack(home, current) && blocks_[home].isFolded;
        operand = valueImages[isHandedOn ? twinOfValue(operand, before) : operand];
        if (!original.repeats(position))
          graph.values[operand].uses.push_back({opImages[index], static_cast<int>(position)});
      }
      if (leaderOf(current) != kNoBlock) op.tiedTo = opImages[twinOf(index, leaderOf(current))];
    }
    for (int index = 0; index < std::ssize(model_.values); ++index) {
      const int leader = leaderOf(homeOf(index));
      if (leader == kNoBlock || !isKept(homeOf(index))) continue;
      const int first = twinOfValue(index, leader);
      if (first != kMadeInPlace && homeOf(first) == leader)
        graph.values[valueImages[index]].tiedTo = valueImages[first];
    }
  }

  const GraphFacts& model_;
  std::vector<Block> blocks_;
  std::vector<int> blockOfOps_;
  Folding folding_;
};

}  // namespace

Folding withoutFolding(const GraphFacts& model) {
  return {model, ir::firstFactors(model.ops.size()), ir::firstFactors(model.values.size())};
}

std::optional<Folding> foldBlocks(const GraphFacts& model) { return Folder(model).fold(); }

}  // namespace partita::passes
