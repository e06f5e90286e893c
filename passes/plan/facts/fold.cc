#include "passes/plan/facts/fold.h"

#include <map>

namespace partita::passes {
namespace {

constexpr int kFewestBlocks = 4;

class Folder {
 public:
  explicit Folder(const GraphFacts& model) : model_(model) {}

  std::optional<Folding> fold() {
    if (!findBlocks() || !isChain()) return std::nullopt;
    std::map<Shape, int> kinds;
    for (int block = 0; block < count_; ++block) {
      const bool isEnd = block == 0 || block == count_ - 1;
      keptFor_.push_back(isEnd ? block : kinds.try_emplace(kindOf(block), block).first->second);
    }
    if (std::ssize(kinds) + 2 == count_) return std::nullopt;
    number();
    connect();
    return std::move(folding_);
  }

 private:
  int blockOf(int op) const { return model_.ops[op].block; }
  int twinOf(int op, int block) const { return op + (block - blockOf(op)) * size_; }
  bool isKept(int block) const { return block == kNoBlock || keptFor_[block] == block; }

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

  // Whether they lie end to end, and their ops pair off.
  bool findBlocks() {
    const auto isIn = [](const OpFacts& op) { return op.block != kNoBlock; };
    start_ = static_cast<int>(llvm::find_if(model_.ops, isIn) - model_.ops.begin());
    size_ = static_cast<int>(std::ranges::count(model_.ops, 0, &OpFacts::block));
    const int total = static_cast<int>(llvm::count_if(model_.ops, isIn));
    if (size_ == 0 || total % size_ != 0) return false;
    count_ = total / size_;
    return count_ >= kFewestBlocks && llvm::all_of(llvm::seq(total), [&](int at) {
             const OpFacts& op = model_.ops[start_ + at];
             const OpFacts& first = model_.ops[start_ + at % size_];
             return op.block == at / size_ && op.rule.sizes == first.rule.sizes &&
                    op.rule.operands == first.rule.operands;
           });
  }

  // Whether only a block itself and the next read what it makes, the last block aside.
  bool isChain() const {
    return llvm::all_of(llvm::seq<int>(model_.values.size()), [&](int index) {
      const int home = homeOf(index);
      const ValueFacts& value = model_.values[index];
      if (home == kNoBlock || home == count_ - 1) return true;
      return !value.isOutput && llvm::all_of(value.uses, [&](const Use& use) {
        return blockOf(use.op) == home || blockOf(use.op) == home + 1;
      });
    });
  }

  // Equal for blocks that cost the same.
  Shape kindOf(int block) const {
    Shape kind;
    for (int at = 0; at < size_; ++at) {
      const OpFacts& op = model_.ops[start_ + block * size_ + at];
      kind.push_back(op.type);
      for (int operand : op.operands) {
        const int home = operand == kMadeInPlace ? kNoBlock : homeOf(operand);
        if (home == kNoBlock) {
          kind.insert(kind.end(), {-1, operand});
          continue;
        }
        const ValueFacts& value = model_.values[operand];
        const int anchor = value.producer >= 0 ? value.producer : value.uses.front().op;
        kind.insert(kind.end(), {block - home, twinOf(anchor, 0), value.producer >= 0,
                                 value.hasGradient, value.elementBytes});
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
      opImages.push_back(isKept(op.block) ? static_cast<int>(graph.ops.size())
                                          : opImages[twinOf(index, keptFor_[op.block])]);
      if (isKept(op.block)) graph.ops.push_back(op);
    }
    for (auto [index, value] : llvm::enumerate(model_.values)) {
      valueImages.push_back(static_cast<int>(graph.values.size()));
      if (isKept(homeOf(index))) graph.values.push_back(value);
    }
    for (auto [index, image] : llvm::enumerate(valueImages)) {
      if (!isKept(homeOf(index))) image = valueImages[twinOfValue(index, keptFor_[homeOf(index)])];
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
      if (!isKept(original.block)) continue;
      if (original.block != current) before = std::exchange(current, original.block);
      OpFacts& op = graph.ops[opImages[index]];
      op.result = valueImages[op.result];
      for (auto [position, operand] : llvm::enumerate(op.operands)) {
        if (operand == kMadeInPlace) continue;
        const int home = homeOf(operand);
        const bool isHandedOn = current != kNoBlock && home != kNoBlock && home != current;
        operand = valueImages[isHandedOn ? twinOfValue(operand, before) : operand];
        if (!original.repeats(position))
          graph.values[operand].uses.push_back({opImages[index], static_cast<int>(position)});
      }
      if (current > 0) op.tiedTo = opImages[twinOf(index, 0)];
    }
    for (int index = 0; index < std::ssize(model_.values); ++index) {
      if (homeOf(index) <= 0 || !isKept(homeOf(index))) continue;
      const int first = twinOfValue(index, 0);
      if (first != kMadeInPlace && homeOf(first) == 0)
        graph.values[valueImages[index]].tiedTo = valueImages[first];
    }
  }

  const GraphFacts& model_;
  int start_ = 0, size_ = 0, count_ = 0;  // The blocks' first op, the ops in each, and how many.
  std::vector<int> keptFor_;              // By block.
  Folding folding_;
};

}  // namespace

Folding withoutFolding(const GraphFacts& model) {
  return {model, ir::firstFactors(model.ops.size()), ir::firstFactors(model.values.size())};
}

std::optional<Folding> foldBlocks(const GraphFacts& model) { return Folder(model).fold(); }

}  // namespace partita::passes
