#include "passes/autodiff/row_sums.h"

#include "llvm/ADT/SetVector.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/balance.h"
#include "passes/autodiff/train.h"

namespace partita::passes::train {
namespace {

using ir::Function;
using mlir::Operation;
using mlir::Value;

constexpr llvm::StringLiteral kMarkedAttr = "partita.row_sums";
constexpr llvm::StringLiteral kRoleAttr = "partita.row_role";
constexpr llvm::StringLiteral kPlaceAttr = "partita.rows_at";  // Empty for none.
constexpr llvm::StringLiteral kPivotAttr = "partita.pivot";

std::string describe(Operation* op) {
  const std::string name = ir::nameOf(op);
  return concat("the ", ir::kindOf(op), name.empty() ? "" : " ", printable(name));
}

bool adds(Operation* op) {
  if (auto reduce = llvm::dyn_cast<ir::ReduceOp>(op))
    return reduce.getCombiner() == ir::Combiner::Sum;
  if (auto scatter = llvm::dyn_cast<ir::ScatterOp>(op))
    return scatter.getCombiner() == ir::Combiner::Sum;
  return llvm::isa<ir::DotOp, ir::ScatterAddOp>(op);
}

// Whether the result is a linear function of those operands, plus what the others give.
bool isLinearIn(Operation* op, const std::vector<size_t>& operands) {
  const bool isFirstAlone = operands == std::vector<size_t>{0};
  if (llvm::isa<ir::RegroupingOp, ir::CumSumOp>(op)) return true;
  if (llvm::isa<ir::GatherOp>(op)) return isFirstAlone;
  if (llvm::isa<ir::ScatterAddOp, ir::ScatterOp>(op)) return isFirstAlone && adds(op);
  auto map = llvm::dyn_cast<ir::ElementwiseOp>(op);
  if (!map) return adds(op) && operands.size() == 1;
  const bool givesFloats = isFloat(ir::dtypeOf(op->getResult(0)));
  switch (map.getFunction()) {
    case Function::Copy:
    case Function::Neg:
    case Function::Add:
    case Function::Sub:
      return true;
    case Function::Mul:
      return operands.size() == 1;
    case Function::Cast:
    case Function::Div:
      return givesFloats && isFirstAlone;
    case Function::Select:
      return operands.front() != 0;
    default:
      return false;
  }
}

class Finder {
 public:
  explicit Finder(mlir::ModuleOp graph)
      : graph_(graph), classes_(graph), active_(findActiveValues(graph, false)) {}

  RowSums find() {
    for (const int dimensionClass : classes_.batch())
      found_.rows *= classes_.sizeOf(dimensionClass);
    for (Operation& op : ir::bodyOf(graph_).without_terminator()) {
      found_.obstacle = visit(&op);
      if (!found_.obstacle.empty()) return std::move(found_);
    }
    // Each microbatch would do the same, and a loop whose count nothing reads is not kept.
    if (ir::hasOwnLoss(graph_) && lateSums_.empty()) {
      found_.obstacle = "the model does no work on single rows";
    }
    return std::move(found_);
  }

 private:
  std::vector<int> rowClassesOf(Value value) const {
    return ir::common(classes_.ofValue(value), classes_.batch());
  }

  // These return the obstacle that the op is, if any.
  std::string visit(Operation* op) {
    if (auto input = llvm::dyn_cast<ir::InputOp>(op)) return visitInput(input);
    if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) return visitOutput(output);
    if (op->getNumResults() == 0) return "";
    const Value result = op->getResult(0);
    const auto isOfWeights = [&](Value operand) { return ofWeights_.contains(operand); };
    if (llvm::isa<ir::ParameterOp>(op) || llvm::any_of(op->getOperands(), isOfWeights)) {
      ofWeights_.insert(result);
    }
    if (!llvm::isa<ir::FactorOp>(op)) {
      if (rowClassesOf(result).empty() || result.use_empty()) return "";
      // A constant has no name that users know.
      return concat(describe(*result.user_begin()), " tells the batch's rows apart by ",
                    llvm::isa<ir::ParameterOp>(op) ? describe(op) : "their positions");
    }
    if (!ir::common(classes_.ofFactors(op), classes_.batch()).empty()) return visitRowReader(op);
    visitPooled(op);
    return "";
  }

  std::string visitInput(ir::InputOp input) {
    const std::vector<int>& dims = classes_.ofValue(input);
    const std::vector<int> own = rowClassesOf(input);
    if (own.empty()) return "";
    const size_t dim = llvm::find(dims, own.front()) - dims.begin();
    const Shape shape = ir::shapeOf(input);
    const int64_t before = elementCount({shape.begin(), shape.begin() + static_cast<long>(dim)});
    const bool isTogether =
        own == classes_.batch() && llvm::equal(own, llvm::ArrayRef(dims).slice(dim, own.size()));
    int64_t covered = 1;
    for (const auto [declared, size] : llvm::enumerate(input.getShape())) {
      if (!isTogether || before % covered != 0) break;
      covered *= size;
      if (covered % (before * found_.rows) != 0) continue;
      found_.roles[input] = RowRole::Rows;
      found_.places[input] = {dim, declared};
      return "";
    }
    return describe(input) + " does not have the batch's rows along one dimension";
  }

  std::string visitOutput(ir::OutputOp output) {
    const Value value = output.getValue();
    if (ir::isNextValue(output)) {
      if (rowClassesOf(value).empty()) return "";
      return concat("the state ", printable(ir::nameOf(output).substr(ir::kNextPrefix.size())),
                    " keeps something for each row");
    }
    if (ir::hasOwnLoss(graph_)) return findPivot(value);
    if (ir::keepsRowsApart(output, classes_)) return "";
    return "the output that the loss is of does not start with the batch's rows";
  }

  std::string visitRowReader(Operation* op) {
    for (const Value operand : op->getOperands()) {
      if (Operation* sum = lateSums_.lookup(operand)) {
        return concat(describe(op), " needs a sum over all rows, ", describe(sum),
                      ", to work on each");
      }
    }
    const Value result = op->getResult(0);
    const bool isEarly = isCheap(op);
    if (ir::keepsRowsApart(op, classes_)) {
      found_.roles[op] = RowRole::Rows;
      if (!isEarly) dearRows_.insert(result);
      return "";
    }
    const bool takesAllRows = rowClassesOf(result).empty() &&
                              ir::sorted(ir::common(classes_.ofFactors(op), classes_.batch())) ==
                                  ir::sorted(classes_.batch());
    if (!takesAllRows || !(adds(op) || (isEarly && llvm::isa<ir::ReduceOp, ir::ScatterOp>(op)))) {
      return describe(op) + " makes the batch's rows affect each other";
    }
    found_.roles[op] = isEarly ? RowRole::EarlySum : RowRole::LateSum;
    if (!isEarly) lateSums_[result] = op;
    return "";
  }

  // Whether it is worth doing for the whole batch in each microbatch.
  bool isCheap(Operation* op) const {
    const Value result = op->getResult(0);
    const auto isDear = [&](Value operand) { return dearRows_.contains(operand); };
    if (active_.contains(result) || llvm::any_of(op->getOperands(), isDear)) return false;
    if (llvm::isa<ir::DotOp>(op)) {
      const auto isLarger = [&](Value operand) { return ir::rankOf(operand) > ir::rankOf(result); };
      return !ofWeights_.contains(result) || llvm::any_of(op->getOperands(), isLarger);
    }
    return llvm::isa<ir::ElementwiseOp, ir::ReduceOp, ir::GatherOp, ir::ScatterAddOp, ir::ScatterOp,
                     ir::RegroupingOp, ir::CumSumOp, ir::ArgMaxOp, ir::SoftmaxOp>(op);
  }

  void visitPooled(Operation* op) {
    const Value result = op->getResult(0);
    std::vector<size_t> late;
    for (const auto [index, operand] : llvm::enumerate(op->getOperands())) {
      Operation* sum = lateSums_.lookup(operand);
      if (sum == nullptr) continue;
      late.push_back(index);
      lateSums_.try_emplace(result, sum);
      if (Operation* bend = bends_.lookup(operand)) bends_.try_emplace(result, bend);
    }
    if (!late.empty() && !isLinearIn(op, late)) bends_.try_emplace(result, op);
  }

  std::string findPivot(Value loss) {
    found_.pivot = loss;
    Operation* bend = bends_.lookup(loss);
    if (bend == nullptr || !active_.contains(loss)) return "";
    llvm::SetVector<Value> reached;
    reached.insert(loss);
    std::vector<Value> linear;
    // The balancing loss is a further term.
    bool isPlain = routerLossWeightOf(graph_) == 0;
    for (size_t next = 0; next < reached.size(); ++next) {
      const Value value = reached[next];
      if (!bends_.contains(value)) {
        linear.push_back(value);
        continue;
      }
      isPlain = isPlain && llvm::isa<ir::ElementwiseOp, ir::ReduceOp>(value.getDefiningOp());
      for (const Value operand : value.getDefiningOp()->getOperands()) {
        if (active_.contains(operand)) reached.insert(operand);
      }
    }
    if (isPlain && linear.size() == 1 && ir::rankOf(linear.front()) == 0) {
      found_.pivot = linear.front();
      return "";
    }
    return concat(describe(bend), " is not linear in a sum over the batch's rows, and the loss ",
                  "has several sums or terms, so each row's gradient depends on the others");
  }

  mlir::ModuleOp graph_;
  const ir::DimensionClasses classes_;
  const llvm::DenseSet<Value> active_;
  llvm::DenseSet<Value> ofWeights_, dearRows_;
  llvm::DenseMap<Value, Operation*> lateSums_;  // One that the value depends on.
  llvm::DenseMap<Value, Operation*> bends_;     // An op behind it that is not linear in those.
  RowSums found_;
};

}  // namespace

std::optional<RowSums> findRowSums(mlir::ModuleOp graph) {
  auto outputs = ir::bodyOf(graph).getOps<ir::OutputOp>();
  const auto isLoss = [](ir::OutputOp op) { return op.getLabel() == kLossesOutput; };
  if (llvm::none_of(outputs, isLoss)) return std::nullopt;
  // With a built-in loss, routers weigh microbatches by their real rows, which must stay apart.
  const bool maySum = ir::hasOwnLoss(graph) ||
                      (llvm::any_of(outputs, ir::isNextValue) && routerLossWeightOf(graph) == 0);
  return maySum ? std::optional(Finder(graph).find()) : std::nullopt;
}

void chooseBatchDimension(mlir::ModuleOp graph) {
  if (!ir::hasOwnLoss(graph)) return;
  const ir::DimensionClasses first(graph);
  mlir::Block& body = ir::bodyOf(graph);
  const auto alongFirst = llvm::find_if(body, [&](Operation& op) {
    return llvm::isa<ir::AttentionOp, ir::RecurrentOp>(op) && !ir::keepsRowsApart(&op, first);
  });
  if (alongFirst == body.end()) return;
  graph->setAttr(ir::kBatchSecondAttr, mlir::UnitAttr::get(graph.getContext()));
  const ir::DimensionClasses second(graph);
  if (ir::common(second.ofFactors(&*alongFirst), second.batch()).empty() ||
      !ir::keepsRowsApart(&*alongFirst, second)) {
    graph->removeAttr(ir::kBatchSecondAttr);
  }
}

void markRowSums(mlir::ModuleOp graph, const RowSums& sums) {
  mlir::Builder builder(graph);
  graph->setAttr(kMarkedAttr, builder.getUnitAttr());
  for (const auto& [op, role] : sums.roles) {
    op->setAttr(kRoleAttr, builder.getI64IntegerAttr(static_cast<int64_t>(role)));
  }
  for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) markAsUncut(input);
  for (const auto& [input, place] : sums.places) {
    input->setAttr(kPlaceAttr,
                   builder.getDenseI64ArrayAttr(
                       {static_cast<int64_t>(place.dim), static_cast<int64_t>(place.declaredDim)}));
  }
  if (sums.pivot) sums.pivot.getDefiningOp()->setAttr(kPivotAttr, builder.getUnitAttr());
}

bool hasRowMarks(mlir::ModuleOp graph) { return graph->hasAttr(kMarkedAttr); }

RowRole rowRoleOf(Operation* op) {
  const auto role = op->getAttrOfType<mlir::IntegerAttr>(kRoleAttr);
  return role ? static_cast<RowRole>(role.getInt()) : RowRole::None;
}

bool isPivot(Operation* op) { return op->hasAttr(kPivotAttr); }

std::optional<RowPlace> rowPlaceOf(ir::InputOp input) {
  const auto place = input->getAttrOfType<mlir::DenseI64ArrayAttr>(kPlaceAttr);
  if (input.getShape().empty() || (place && place.size() != 2)) return std::nullopt;
  if (!place) return RowPlace();
  return RowPlace{static_cast<size_t>(place[0]), static_cast<size_t>(place[1])};
}

void markAsUncut(ir::InputOp input) {
  input->setAttr(kPlaceAttr, mlir::DenseI64ArrayAttr::get(input.getContext(), {}));
}

}  // namespace partita::passes::train
