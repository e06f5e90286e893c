#include "passes/autodiff/logits.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"

namespace partita::passes {
namespace {

constexpr llvm::StringLiteral kRemadeAttr = "partita.remade";

int dimOf(const ir::Factors& tensor, int factor) {
  return static_cast<int>(llvm::find(tensor, factor) - tensor.begin());
}

// A slice's factors in its operand and in its result, if it has one of each and takes a plain run.
std::optional<std::pair<int, int>> runOf(mlir::Operation* op) {
  auto slice = llvm::dyn_cast<ir::SliceOp>(op);
  if (!slice || slice.getStep() != 1) return std::nullopt;
  const ir::FactorMap map = ir::factorMapOf(op);
  const ir::Factors from = map.onlyInOperand(0), to = map.onlyInResult();
  if (from.size() != 1 || to.size() != 1) return std::nullopt;
  return std::pair(from[0], to[0]);
}

// How many rows the op skips.
int64_t shiftOf(mlir::Operation* op, int row) {
  const std::optional<std::pair<int, int>> run = runOf(op);
  return run && run->first == row ? static_cast<int64_t>(llvm::cast<ir::SliceOp>(op).getStart())
                                  : 0;
}

bool keepsRowsApart(mlir::Operation* op, int row) {
  if (runOf(op)) return true;
  if (!llvm::isa<ir::DotOp, ir::ElementwiseOp, ir::ReduceOp, ir::SoftmaxOp, ir::CrossEntropyOp,
                 ir::ArgMaxOp, ir::GatherOp>(op)) {
    return false;
  }
  const ir::FactorRule rule = llvm::cast<ir::FactorOp>(op).factorRule();
  return ir::has(rule.result, row) && rule.kinds[row] == ir::FactorKind::PassThrough;
}

// Follows one dimension of rows and one of classes through all the tensors that have both.
class Tracer {
 public:
  std::optional<Logits> trace(mlir::Value logits, int rowDim, int classDim) {
    logits_.rows = ir::shapeOf(logits)[rowDim];
    logits_.elements = elementCount(ir::shapeOf(logits));
    if (!reach(logits, {rowDim, classDim})) return std::nullopt;
    while (!pending_.empty()) {
      if (!addNeighbours(pending_.pop_back_val())) return std::nullopt;
    }
    const bool hasHead = llvm::any_of(llvm::make_first_range(members_), llvm::IsaPred<ir::DotOp>);
    if (!hasHead || !addOpsBetween()) return std::nullopt;
    return std::move(logits_);
  }

 private:
  struct Dims {
    int rows = 0, classes = 0;
    int64_t start = 0;

    bool operator==(const Dims&) const = default;
  };

  // These return whether the rows can still be cut.
  bool reach(mlir::Value value, const Dims& dims) {
    // It is held whole in any case, and its chunks are slices.
    if (value.getDefiningOp()->getNumOperands() == 0) return true;
    const auto [known, isNew] = large_.try_emplace(value, dims);
    if (isNew) pending_.push_back(value);
    return known->second == dims;
  }

  bool addNeighbours(mlir::Value value) {
    const Dims dims = large_.at(value);
    if (!add(value.getDefiningOp(), std::nullopt, dims)) return false;
    return llvm::all_of(value.getUses(), [&](mlir::OpOperand& use) {
      return add(use.getOwner(), use.getOperandNumber(), dims);
    });
  }

  // `dims` are those of an operand, or else of the result.
  bool add(mlir::Operation* op, std::optional<size_t> operand, const Dims& dims) {
    if (!llvm::isa<ir::FactorOp>(op) || (operand && llvm::isa<ir::DotOp>(op))) return false;
    const ir::FactorMap map = alignedFactorsOf(op);
    const ir::Factors& known = operand ? map.operands[*operand] : map.result;
    const int row = known[dims.rows], column = known[dims.classes];
    if (!keepsRowsApart(op, row)) return false;
    const int64_t shift = shiftOf(op, row), start = dims.start + (operand ? 0 : shift);
    const bool hasClasses = ir::has(map.result, column);
    const Logits::Member& member =
        members_.try_emplace(op, Logits::Member{op, row, start, hasClasses}).first->second;
    if (member.row != row || member.start != start || start < shift) return false;

    const auto follow = [&](mlir::Value value, const ir::Factors& factors, int64_t first) {
      return !ir::has(factors, row) || !ir::has(factors, column) ||
             reach(value, {dimOf(factors, row), dimOf(factors, column), first});
    };
    for (auto [value, factors] : llvm::zip(op->getOperands(), map.operands)) {
      if (!follow(value, factors, start)) return false;
    }
    const mlir::Value result = op->getResult(0);
    const int64_t rows = ir::shapeOf(result)[dimOf(map.result, row)];
    if (!hasClasses) return rows == logits_.rows && start == 0;
    return start - shift + logits_.rows <= rows && follow(result, map.result, start - shift);
  }

  // Such as those that a row's largest logit passes before it is subtracted. Also lists the
  // members.
  bool addOpsBetween() {
    const auto isBefore = [](mlir::Operation* a, mlir::Operation* b) {
      return a->isBeforeInBlock(b);
    };
    mlir::Operation* first = *llvm::min_element(llvm::make_first_range(members_), isBefore);
    mlir::Operation* last = *llvm::max_element(llvm::make_first_range(members_), isBefore);
    const auto span = llvm::make_range(first->getIterator(), std::next(last->getIterator()));
    llvm::DenseSet<mlir::Operation*> needed;
    const auto isNeeded = [&](mlir::Operation* op) {
      return members_.contains(op) || needed.contains(op);
    };
    for (mlir::Operation& op : llvm::reverse(span)) {
      if (llvm::any_of(op.getUsers(), isNeeded)) needed.insert(&op);
    }
    for (mlir::Operation& op : span) {
      if (!isNeeded(&op)) continue;
      if (!followRowNumbers(&op)) return false;
      if (members_.contains(&op)) logits_.members.push_back(members_.at(&op));
    }
    return true;
  }

  // An op that reads a member's numbers for each row is a member, and meets them in their rows.
  bool followRowNumbers(mlir::Operation* op) {
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      const auto found = members_.find(operand.get().getDefiningOp());
      if (found == members_.end() || found->second.hasClasses) continue;
      if (!llvm::isa<ir::FactorOp>(op) || runOf(op)) return false;
      const int dim = dimOf(alignedFactorsOf(found->first).result, found->second.row);
      const int row = alignedFactorsOf(op).operands[operand.getOperandNumber()][dim];
      const Logits::Member& member =
          members_.try_emplace(op, Logits::Member{op, row}).first->second;
      if (!keepsRowsApart(op, row) || member.row != row || member.start != 0) return false;
    }
    return true;
  }

  Logits logits_;
  llvm::DenseMap<mlir::Value, Dims> large_;
  llvm::SmallVector<mlir::Value> pending_;
  llvm::DenseMap<mlir::Operation*, Logits::Member> members_;
};

// `reader` takes one class of each row.
std::optional<Logits> logitsReadBy(ir::FactorOp reader, int64_t chunks) {
  const ir::FactorRule rule = reader.factorRule();
  const auto withoutUnits = [&](ir::Factors factors) {
    std::erase_if(factors, [&](int factor) { return rule.sizes[factor] == 1; });
    return factors;
  };
  const ir::Factors& all = rule.operands[0];
  const ir::Factors classes = withoutUnits(rule.onlyInOperand(0));
  if (classes.size() != 1) return std::nullopt;

  const ir::Strategy strategy = ir::strategyOf(reader).value_or(ir::Strategy(rule.sizes.size()));
  const Shape local = rule.localSizes(ir::meshOf(reader), strategy);
  ir::Factors rows = withoutUnits(ir::common(all, rule.result));
  std::ranges::sort(rows, std::greater(), [&](int factor) {
    return std::tuple(std::min(local[factor], chunks), strategy[factor].empty(), -factor);
  });
  for (const int row : rows) {
    std::optional<Logits> logits =
        Tracer().trace(reader->getOperand(0), dimOf(all, row), dimOf(all, classes[0]));
    if (logits) return logits;
  }
  return std::nullopt;
}

}  // namespace

ir::FactorMap alignedFactorsOf(mlir::Operation* op) {
  ir::FactorMap map = ir::factorMapOf(op);
  if (const std::optional<std::pair<int, int>> run = runOf(op))
    std::ranges::replace(map.result, run->second, run->first);
  return map;
}

std::vector<Logits> findLogits(mlir::ModuleOp graph, int64_t chunks) {
  std::vector<Logits> all;
  llvm::DenseSet<mlir::Operation*> taken;
  const auto isTaken = [&](const Logits::Member& member) { return taken.contains(member.op); };
  for (ir::FactorOp op : ir::bodyOf(graph).getOps<ir::FactorOp>()) {
    if (!llvm::isa<ir::CrossEntropyOp, ir::GatherOp>(*op) || taken.contains(op)) continue;
    std::optional<Logits> logits = logitsReadBy(op, chunks);
    if (!logits || llvm::any_of(logits->members, isTaken)) continue;
    for (const Logits::Member& member : logits->members) taken.insert(member.op);
    all.push_back(*std::move(logits));
  }
  if (all.empty()) return all;
  const Logits& largest = *std::ranges::max_element(all, {}, &Logits::elements);
  if (!ir::hasOwnLoss(graph)) return {largest};
  const int64_t least = largest.elements / 4;
  std::erase_if(all, [&](const Logits& logits) { return logits.elements < least; });
  return all;
}

std::vector<Logits> chunkedLogitsOf(mlir::ModuleOp graph, const TrainingJob& job) {
  return job.lossChunks > 1 ? findLogits(graph, *job.lossChunks) : std::vector<Logits>();
}

void markRemade(mlir::Operation* op) {
  op->setAttr(kRemadeAttr, mlir::UnitAttr::get(op->getContext()));
}

bool isRemade(mlir::Operation* op) { return op->hasAttr(kRemadeAttr); }

}  // namespace partita::passes
