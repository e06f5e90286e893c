// The sums behind a step's mean loss, and the weights that give each term a mean of its own.

#include "base/program/labels.h"
#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/packed_rows.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/steps.h"
#include "passes/partition/layouts.h"

namespace partita::passes::train {
namespace {

using ir::Combiner;
using ir::Function;
using ir::Real;
using ir::Term;
using training::LabelColumn;

std::vector<LabelColumn> columnsOf(mlir::ModuleOp graph, int64_t classes) {
  return training::labelColumns(
      classes, [&](const std::string& name) { return static_cast<bool>(findInput(graph, name)); });
}

// Null if the column does not lead to one.
ir::CrossEntropyOp entropyOf(mlir::ModuleOp graph, const LabelColumn& column) {
  mlir::Operation* op = findInput(graph, column.name);
  while (op != nullptr && !llvm::isa<ir::CrossEntropyOp>(op)) {
    op = op->use_empty() ? nullptr : *op->user_begin();
  }
  return llvm::cast_if_present<ir::CrossEntropyOp>(op);
}

Term whole(StepBuilder& builder, mlir::Value value) {
  return builder.over(value, restingLayoutOf(value.getDefiningOp()));
}

mlir::Value totalOf(StepBuilder& builder, mlir::Value value) {
  const Term each = whole(builder, value);
  return builder.reduce(Combiner::Sum, each, each.factors).value;
}

mlir::Value countOf(StepBuilder& builder, const Term& flags) {
  return builder.reduce(Combiner::Sum, builder.cast(flags, DType::I64), flags.factors).value;
}

void addTo(StepBuilder& builder, mlir::Value& total, mlir::Value more) {
  total = total ? builder.apply(Function::Add, {{total, {}}, {more, {}}}).value : more;
}

// Adds the op's labels to the sums, and returns how many they are.
mlir::Value countLabels(StepBuilder& builder, ir::CrossEntropyOp op, LossSums& sums) {
  const ir::FactorRule rule = op.factorRule();
  const std::vector<Term> terms = ir::termsOf(op);
  builder.splitAs(ir::strategyOf(op).value_or(ir::Strategy()));
  const Term labels = builder.cast(terms[1], DType::I64);
  const mlir::Value count =
      countOf(builder, builder.apply(Function::LessEqual, {builder.integer(0), labels}));
  addTo(builder, sums.count, count);
  const Term best = builder.create<ir::ArgMaxOp>(
      {terms[0]}, {.type = DType::I64, .result = ir::common(rule.result, terms[0].factors)});
  // The loss's gradient may then take the logits' place.
  best.value.getDefiningOp()->moveBefore(op);
  addTo(builder, sums.correct, countOf(builder, builder.apply(Function::Equal, {best, labels})));
  return count;
}

mlir::Value countRealElements(StepBuilder& builder, mlir::Value losses, mlir::Value isReal) {
  const Term flags = whole(builder, isReal);
  const int64_t inRow = elementCount(ir::shapeOf(losses)) / elementCount(ir::shapeOf(isReal));
  return countOf(builder, builder.apply(Function::Select,
                                        {flags, builder.integer(inRow), builder.integer(0)}));
}

// From the column's input. With `shifts`, the first label of a row or a document is predicted from
// nothing.
mlir::Value countColumn(StepBuilder& builder, mlir::ModuleOp graph, const LabelColumn& column,
                        bool shifts) {
  ir::InputOp input = findInput(graph, column.name);
  const Term labels = whole(builder, input.getResult());
  Term counted = column.holdsPositions
                     ? builder.apply(Function::Less, {labels, builder.integer(column.classes)})
                     : builder.apply(Function::LessEqual, {builder.integer(0), labels});
  if (shifts) {
    const Term index = builder.positions(labels.factors, ir::shapeOf(labels.value));
    const Term place =
        builder.apply(Function::Rem, {index, builder.integer(input.getShape().back())});
    counted = builder.apply(Function::And, {counted, builder.cast(place, DType::Bool)});
  }
  if (shifts && graph->hasAttr(ir::kPackedAttr)) {
    const Term positions{findInput(graph, training::kPositions).getResult(), labels.factors};
    counted = builder.apply(Function::And, {counted, builder.cast(positions, DType::Bool)});
  }
  return countOf(builder, counted);
}

// By the name of its input. The step divides by all columns' labels together, so a term's weight
// is their number over that of its own.
std::map<std::string, mlir::Value> buildWeights(StepBuilder& builder, mlir::ModuleOp graph,
                                                const std::vector<LabelColumn>& columns) {
  std::vector<mlir::Value> counts;
  mlir::Value total;
  for (const LabelColumn& column : columns) {
    addTo(builder, total, counts.emplace_back(countColumn(builder, graph, column, false)));
  }
  std::map<std::string, mlir::Value> weights;
  for (auto [column, count] : llvm::zip(columns, counts)) {
    const Real own(builder, builder.apply(Function::Max, {{count, {}}, builder.integer(1)}));
    const Term weight = Real(builder, {total, {}}) / own * column.share;
    ir::InputOp input = findInput(graph, column.weightName());
    weights[column.weightName()] = builder.filled(weight.value, input, restingLayoutOf(input));
  }
  return weights;
}

}  // namespace

ir::InputOp findInput(mlir::ModuleOp graph, const std::string& name) {
  for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) {
    if (input.getLabel() == name) return input;
  }
  return nullptr;
}

ir::InputOp firstLabelsOf(mlir::ModuleOp graph) {
  return findInput(graph, columnsOf(graph, 0).front().name);
}

mlir::Value countRealRows(StepBuilder& builder, mlir::ModuleOp graph) {
  return countOf(builder, whole(builder, findInput(graph, training::kRealRows).getResult()));
}

mlir::Value countStepLabels(StepBuilder& builder, mlir::ModuleOp graph,
                            const ProgramTraining& facts) {
  mlir::Value total;
  for (const LabelColumn& column : columnsOf(graph, facts.classes)) {
    addTo(builder, total, countColumn(builder, graph, column, facts.loss == Loss::CausalLm));
  }
  return total;
}

std::vector<mlir::Value*> LossSums::all() {
  std::vector<mlir::Value*> sums = {&loss};
  for (mlir::Value* sum : {&count, &correct, &routerLoss, &slope}) {
    if (*sum) sums.push_back(sum);
  }
  for (auto& [name, sum] : ofTerms) sums.push_back(&sum);
  return sums;
}

LossSums sumLosses(mlir::ModuleOp graph, mlir::Value losses, ProgramTraining& facts) {
  StepBuilder builder(graph, "loss");
  LossSums sums{.loss = totalOf(builder, losses)};
  if (ir::InputOp isReal = findInput(graph, training::kRealRows);
      isReal && facts.loss != Loss::CausalLm) {
    sums.count = countRealElements(builder, losses, isReal);
    return sums;
  }
  const std::vector<LabelColumn> columns = columnsOf(graph, 0);
  for (const LabelColumn& column : columns) {
    ir::CrossEntropyOp op = entropyOf(graph, column);
    if (!op || facts.loss == Loss::Mse) refuse("the graph's loss is not ", nameOf(facts.loss));
    const ir::FactorRule rule = op.factorRule();
    if (facts.classes == 0) facts.classes = rule.sizeOf(rule.onlyInOperand(0));
    const mlir::Value count = countLabels(builder, op, sums);
    if (columns.size() == 1) break;
    sums.ofTerms[column.countName()] = count;
    sums.ofTerms[column.sumName()] = totalOf(builder, op->getResult(0));
  }
  return sums;
}

void weighLossTerms(mlir::ModuleOp graph, int64_t classes) {
  const std::vector<LabelColumn> columns = columnsOf(graph, classes);
  if (columns.size() == 1) return;
  std::vector<mlir::OpOperand*> uses;
  for (const LabelColumn& column : columns) {
    for (mlir::OpOperand& use : findInput(graph, column.weightName())->getUses()) {
      uses.push_back(&use);
    }
  }
  llvm::sort(uses, [](mlir::OpOperand* first, mlir::OpOperand* second) {
    return first->getOwner()->isBeforeInBlock(second->getOwner());
  });
  const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph);
  // Each chunk that needs the weights counts for itself.
  std::map<ir::Piece, std::map<std::string, mlir::Value>> weights;
  for (mlir::OpOperand* use : uses) {
    const auto [ofChunk, isNew] = weights.try_emplace(pieces.lookup(use->getOwner()).scope());
    if (isNew) {
      StepBuilder builder(graph, "loss");
      const auto build = [&, &own = ofChunk->second] {
        own = buildWeights(builder, graph, columns);
      };
      for (mlir::Operation* op : builder.opsMadeBy(build)) op->moveBefore(use->getOwner());
    }
    use->set(ofChunk->second.at(ir::nameOf(use->get().getDefiningOp())));
  }
  for (const LabelColumn& column : columns) findInput(graph, column.weightName()).erase();
}

}  // namespace partita::passes::train
