#include "ir/analysis/dimension_classes.h"

#include "llvm/ADT/IntEqClasses.h"

#include "ir/dialect/annotations.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

std::vector<Term> termsWithResults(mlir::Operation* op) {
  std::vector<Term> terms = termsOf(op);
  const FactorMap map = factorMapOf(op);
  for (const auto& [at, result] : llvm::enumerate(op->getResults())) {
    terms.push_back({result, map.resultFactors(at)});
  }
  return terms;
}

llvm::ArrayRef<int64_t> declaredShapeOf(mlir::Operation* op) {
  return llvm::cast<DeclaredOp>(op).getShape();
}

// As DimensionClasses::ofFirstDimension, for any declared dimension.
std::optional<std::vector<int>> classesOfDeclared(const DimensionClasses& classes,
                                                  mlir::Operation* op, size_t dim) {
  if (dim >= declaredShapeOf(op).size()) return std::nullopt;
  const std::vector<int>& all =
      classes.ofValue(llvm::isa<InputOp>(op) ? op->getResult(0) : op->getOperand(0));
  auto begin = all.begin(), end = begin;
  for (const int64_t size : declaredShapeOf(op).take_front(dim + 1)) {
    int64_t covered = 1;
    for (begin = end; end != all.end() && covered < size; ++end) covered *= classes.sizeOf(*end);
    if (covered != size) return std::nullopt;
  }
  return std::vector(begin, end);
}

int64_t batchRowsOf(const DimensionClasses& classes) {
  int64_t rows = 1;
  for (int dimensionClass : classes.batch()) rows *= classes.sizeOf(dimensionClass);
  return rows;
}

}  // namespace

bool keepsRowsApart(mlir::Operation* op, const DimensionClasses& classes) {
  const std::vector<int>& batch = classes.batch();
  // Nothing relates the dimensions of an input that is not read to the batch's.
  if (llvm::isa<InputOp>(op) && op->use_empty()) {
    return !declaredShapeOf(op).empty() && declaredShapeOf(op).front() == batchRowsOf(classes);
  }
  if (llvm::isa<InputOp, OutputOp>(op)) {
    const mlir::Value value = llvm::isa<InputOp>(op) ? op->getResult(0) : op->getOperand(0);
    return classes.ofFirstDimension(op) == batch && common(classes.ofValue(value), batch) == batch;
  }
  if (op->getNumOperands() == 0) return common(classes.ofValue(op->getResult(0)), batch).empty();
  auto factorOp = llvm::dyn_cast<FactorOp>(op);
  if (!factorOp) return true;
  const FactorRule rule = factorOp.factorRule();
  const std::vector<int> ofFactors = classes.ofFactors(op);
  Factors free = without(rule.ofKind(FactorKind::PassThrough), axesOf(op));
  // Its indices name rows by their positions.
  if (llvm::isa<ScatterAddOp, ScatterOp>(op)) free = without(free, rule.onlyInResult());
  const std::vector<int> touched = common(ofFactors, batch);
  return common(pick(ofFactors, free), batch) == touched && joined({}, touched) == touched;
}

DimensionClasses::DimensionClasses(mlir::ModuleOp graph) {
  llvm::IntEqClasses sets;
  int dims = 0;
  for (mlir::Operation& op : bodyOf(graph)) {
    if (op.getNumResults() == 0) continue;
    for (const mlir::Value result : op.getResults()) {
      classes_[result] = firstFactors(rankOf(result), dims);
      dims += rankOf(result);
    }
    sets.grow(dims);
    if (llvm::isa<FactorOp>(op)) {
      std::map<int, int> firstWith;
      for (const Term& term : termsWithResults(&op)) {
        for (auto [factor, dim] : llvm::zip(term.factors, classes_[term.value])) {
          sets.join(firstWith.try_emplace(factor, dim).first->second, dim);
        }
      }
    } else if (op.getNumOperands() == 1) {
      for (auto [from, to] : llvm::zip(classes_[op.getOperand(0)], classes_[op.getResult(0)])) {
        sets.join(from, to);
      }
    }
  }
  sets.compress();
  sizes_.resize(sets.getNumClasses());
  for (auto& [value, ofDims] : classes_) {
    for (auto [dim, size] : llvm::zip(ofDims, shapeOf(value))) sizes_[dim = sets[dim]] = size;
  }
  for (InputOp input : bodyOf(graph).getOps<InputOp>()) {
    if (const auto rows =
            classesOfDeclared(*this, input, graph->hasAttr(kBatchSecondAttr) ? 1 : 0)) {
      batch_ = *rows;
      if (!input->use_empty()) break;
    }
  }
}

std::vector<int> DimensionClasses::ofFactors(mlir::Operation* op) const {
  std::vector<int> classes;
  for (const Term& term : termsWithResults(op)) {
    for (auto [factor, dimensionClass] : llvm::zip(term.factors, ofValue(term.value))) {
      classes.resize(std::max<size_t>(classes.size(), factor + 1));
      classes[factor] = dimensionClass;
    }
  }
  return classes;
}

std::optional<std::vector<int>> DimensionClasses::ofFirstDimension(mlir::Operation* op) const {
  return classesOfDeclared(*this, op, 0);
}

mlir::Operation* findRowMixer(mlir::ModuleOp graph) {
  const DimensionClasses classes(graph);
  for (mlir::Operation& op : bodyOf(graph).without_terminator()) {
    if (!keepsRowsApart(&op, classes)) return &op;
  }
  return nullptr;
}

int64_t independentBatchRows(mlir::ModuleOp graph) {
  if (bodyOf(graph).getOps<InputOp>().empty() || findRowMixer(graph) != nullptr) return 0;
  return batchRowsOf(DimensionClasses(graph));
}

}  // namespace partita::ir
