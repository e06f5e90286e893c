#include "passes/autodiff/loss_chunks.h"

#include "base/support/error.h"
#include "ir/builder/term_builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/logits.h"
#include "passes/partition/layouts.h"

namespace partita::passes::train {
namespace {

using Member = Logits::Member;

size_t dimOf(const ir::Factors& tensor, int factor) {
  return llvm::find(tensor, factor) - tensor.begin();
}

// Each chunk has a copy of every member, with that member's strategy.
class Cutter {
 public:
  Cutter(const Logits& logits, int64_t count)
      : logits_(logits), chunks_(std::min(count, logits.rows)) {
    for (const Member& member : logits.members) {
      members_.insert(member.op);
      if (first_ == nullptr || member.op->isBeforeInBlock(first_)) first_ = member.op;
      if (last_ == nullptr || last_->isBeforeInBlock(member.op)) last_ = member.op;
      home_ = std::max(home_, ir::chunkOf(member.op));
    }
    next_ = last_->getNextNode();
  }

  // The pipeline's chunk that has them all.
  int64_t home() const { return home_.value_or(0); }

  // Numbers the chunks from `number` on. Returns the first op after them.
  mlir::Operation* run(int64_t& number) {
    const std::vector<mlir::Operation*> readers = findDependents();
    for (int64_t index = 0; index < std::ssize(chunks_); ++index, ++number) {
      for (const Member& member : logits_.members) {
        mlir::Operation* copy = copyOf(member, index);
        ir::setLossChunk(copy, number);
        place(copy, next_);
        chunks_[index][member.op->getResult(0)] = copy->getResult(0);
      }
    }
    mlir::Operation* lastCopy = next_->getPrevNode();
    for (const Member& member : logits_.members) join(member);
    for (mlir::Operation* reader : readers) reader->moveBefore(next_);
    for (const Member& member : llvm::reverse(logits_.members)) member.op->erase();
    return lastCopy->getNextNode();
  }

 private:
  // Returns those that lie among the members. None may stay in an earlier chunk of a pipeline.
  std::vector<mlir::Operation*> findDependents() {
    llvm::DenseSet<mlir::Operation*> reached = members_;
    const auto isReached = [&](mlir::Value value) {
      return reached.contains(value.getDefiningOp());
    };
    std::vector<mlir::Operation*> among;
    bool isAmong = true;
    for (mlir::Operation* op = first_; op != nullptr; op = op->getNextNode()) {
      isAmong &= op != next_;
      if (llvm::none_of(op->getOperands(), isReached) || !reached.insert(op).second) continue;
      if (isAmong) among.push_back(op);
      if (ir::chunkOf(op) && ir::chunkOf(op) < home_) ir::setChunk(op, *home_);
    }
    return among;
  }

  void place(mlir::Operation* op, mlir::Operation* before) const {
    op->moveBefore(before);
    if (home_) ir::setChunk(op, *home_);
  }

  mlir::Operation* copyOf(const Member& member, int64_t index) {
    mlir::Operation* op = member.op;
    const Range rows = sliceOf(logits_.rows, std::ssize(chunks_), index);
    const ir::FactorMap map = alignedFactorsOf(op);
    llvm::SmallVector<mlir::Value> operands;
    for (auto [value, factors] : llvm::zip(op->getOperands(), map.operands)) {
      const mlir::Value made = chunks_[index].lookup(value);
      operands.push_back(made                           ? made
                         : ir::has(factors, member.row) ? rowsOf({value, factors}, member, rows)
                                                        : value);
    }
    mlir::Operation* copy = mlir::OpBuilder(op).clone(*op);
    copy->setOperands(operands);
    // The chunk has none of the rows that a slice would skip.
    if (auto slice = llvm::dyn_cast<ir::SliceOp>(copy)) {
      if (ir::has(ir::factorMapOf(op).onlyInOperand(0), member.row)) slice.setStart(0);
    }
    const mlir::Value whole = op->getResult(0);
    Shape shape = ir::shapeOf(whole);
    shape[dimOf(map.result, member.row)] = rows.size();
    copy->getResult(0).setType(ir::tensorType(op->getContext(), ir::dtypeOf(whole), shape));
    // These hold sizes too.
    if (const auto strategy = ir::strategyOf(op)) ir::setStrategy(copy, *strategy);
    if (const auto held = ir::heldLayoutOf(op)) ir::setHeldLayout(copy, *held);
    return copy;
  }

  // Slices come before all the chunks, so that their gradients are put together after all.
  mlir::Value rowsOf(const ir::Term& whole, const Member& reader, const Range& rows) {
    const size_t dim = dimOf(whole.factors, reader.row);
    const int64_t start = reader.start + rows.begin;
    mlir::Value& slice = slices_[{whole.value, dim, start, rows.size()}];
    if (slice) return slice;

    const ir::FactorRule rule = ir::plainRule(reader.op);
    ir::Strategy strategy = ir::strategyOf(reader.op).value_or(ir::Strategy(rule.sizes.size()));
    const Axes axes = std::exchange(strategy[reader.row], {});
    // A slice needs its dimension whole. Ranks that split it share out the head's width meanwhile,
    // so that none holds the others' rows.
    const ir::Factors width = ir::without(whole.factors, alignedFactorsOf(reader.op).result);
    if (!width.empty()) llvm::append_range(strategy[width.back()], axes);

    ir::TermBuilder builder(reader.op);
    builder.splitAs(strategy);
    const int fewer = static_cast<int>(rule.sizes.size());
    ir::TermBuilder::OpSpec spec{
        .type = ir::dtypeOf(whole.value),
        .result = whole.factors,
        .newSizes = {{fewer, rows.size()}},
        .attributes = {builder.attribute("start", start), builder.attribute("step", int64_t{1})}};
    spec.result[dim] = fewer;
    slice = builder.create<ir::SliceOp>({whole}, spec).value;
    place(slice.getDefiningOp(), last_);
    return slice;
  }

  // Gives the member's other readers its chunks' results, end to end.
  void join(const Member& member) {
    mlir::Value whole = member.op->getResult(0);
    const auto isOutside = [&](mlir::OpOperand& use) { return !members_.contains(use.getOwner()); };
    if (llvm::none_of(whole.getUses(), isOutside)) return;
    const size_t dim = dimOf(alignedFactorsOf(member.op).result, member.row);
    const ir::Factors factors = ir::firstFactors(ir::rankOf(whole));
    std::vector<ir::Term> pieces;
    for (const auto& chunk : chunks_) {
      pieces.push_back({chunk.at(whole), factors});
      pieces.back().factors[dim] = static_cast<int>(factors.size() + pieces.size() - 1);
    }
    const Layout held = restingLayoutOf(member.op);
    ir::Strategy strategy = held.dims;
    strategy[dim].clear();
    ir::TermBuilder builder(member.op);
    builder.splitAs(strategy);
    const ir::TermBuilder::OpSpec spec{
        .type = ir::dtypeOf(whole), .result = factors, .newSizes = {{factors[dim], logits_.rows}}};
    const mlir::Value joined = builder.create<ir::ConcatOp>(pieces, spec).value;
    ir::setHeldLayout(joined.getDefiningOp(), held);
    place(joined.getDefiningOp(), next_);
    whole.replaceUsesWithIf(joined, isOutside);
  }

  const Logits& logits_;
  std::vector<llvm::DenseMap<mlir::Value, mlir::Value>> chunks_;  // The members' results in each.
  llvm::DenseSet<mlir::Operation*> members_;
  mlir::Operation *first_ = nullptr, *last_ = nullptr, *next_ = nullptr;
  std::optional<int64_t> home_;
  // By the value, the dimension, the first row and the count.
  llvm::DenseMap<std::tuple<mlir::Value, size_t, int64_t, int64_t>, mlir::Value> slices_;
};

// With all that it reads from `later`, which joins its chunk.
void moveUp(mlir::Operation* op, int64_t chunk, mlir::Operation* end,
            llvm::DenseSet<mlir::Operation*>& later) {
  if (op == end) fail("internal error: the gradient of a loss's chunk needs the whole loss");
  for (const mlir::Value operand : op->getOperands()) {
    if (later.contains(operand.getDefiningOp())) moveUp(operand.getDefiningOp(), chunk, end, later);
  }
  later.erase(op);
  op->moveBefore(end);
  if (op->getNumOperands() > 0) ir::setLossChunk(op, chunk);
}

}  // namespace

LossChunks::LossChunks(mlir::ModuleOp graph, const TrainingJob& job) : graph_(graph) {
  int64_t number = 0;
  for (const Logits& logits : chunkedLogitsOf(graph, job)) {
    Cutter cutter(logits, *job.lossChunks);
    const bool isEarly =
        !ir::hasOwnLoss(graph) && cutter.home() == ir::pipelineOf(graph).chunks() - 1;
    for (const Member& member : logits.members) {
      if (member.hasClasses && !isEarly) markRemade(member.op);
    }
    mlir::Operation* end = cutter.run(number);
    if (isEarly) end_ = end;
  }
}

void LossChunks::moveGradientsUp() {
  if (end_ == nullptr) return;
  llvm::DenseSet<mlir::Operation*> later;
  for (mlir::Operation* op = end_; op != nullptr; op = op->getNextNode()) later.insert(op);
  // The last comes first, as in the backward pass, which adds up the head's gradient in that order.
  std::map<int64_t, std::vector<mlir::Operation*>, std::greater<>> chunks;
  for (mlir::Operation& op : ir::bodyOf(graph_)) {
    if (const std::optional<int64_t> chunk = ir::lossChunkOf(&op)) chunks[*chunk].push_back(&op);
  }
  for (const auto& [chunk, ops] : chunks) {
    for (mlir::Operation* op : ops) moveUp(op, chunk, end_, later);
  }
}

}  // namespace partita::passes::train
