#include "passes/autodiff/whole_batch.h"

#include "llvm/ADT/SetVector.h"

#include "base/support/error.h"
#include "ir/builder/gradient_builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/row_sums.h"

namespace partita::passes::train {
namespace {

using ir::Function;
using ir::Real;
using ir::Term;
using mlir::Operation;
using mlir::Value;

Term asItRests(StepBuilder& builder, Value value) {
  return builder.over(value, restingLayoutOf(value.getDefiningOp()));
}

Term numberLike(StepBuilder& builder, Value like, int64_t number) {
  const DType type = ir::dtypeOf(like);
  return isFloat(type) ? builder.real(static_cast<double>(number)) : builder.integer(number, type);
}

// Moves new ops to just after `origin`, and into its chunk.
void placeAfter(const std::vector<Operation*>& made, Operation* origin) {
  for (Operation* op : llvm::reverse(made)) {
    op->moveAfter(origin);
    const std::optional<int64_t> chunk = ir::chunkOf(origin);
    if (chunk && op->getNumOperands() > 0) ir::setChunk(op, *chunk);
  }
}

// The backward pass may then start without waiting for a count of labels and its collective. So the
// loss shares a kernel with its gradient, which overwrites the logits.
void hoistScalarsOfInputs(mlir::ModuleOp graph) {
  mlir::Block& body = ir::bodyOf(graph);
  llvm::SetVector<Operation*> weightless;
  const auto isWeightless = [&](Value value) { return weightless.contains(value.getDefiningOp()); };
  for (Operation& op : body) {
    if (op.getNumResults() == 0 || llvm::isa<ir::ParameterOp>(op)) continue;
    if (llvm::all_of(op.getOperands(), isWeightless)) weightless.insert(&op);
  }
  llvm::DenseSet<Operation*> hoisted;
  for (Operation* op : llvm::reverse(weightless)) {
    const bool isScalar = op->getNumOperands() > 0 && ir::rankOf(op->getResult(0)) == 0;
    if (isScalar) hoisted.insert(op);
    if (!hoisted.contains(op)) continue;
    for (const Value operand : op->getOperands()) hoisted.insert(operand.getDefiningOp());
  }
  const auto byPlace = [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  };
  for (Operation* op : weightless) {
    if (!hoisted.contains(op) || llvm::isa<ir::InputOp>(op)) continue;
    if (op->getNumOperands() == 0) {
      op->moveBefore(&body.front());
    } else {
      op->moveAfter((*llvm::max_element(op->getOperands(), byPlace)).getDefiningOp());
    }
  }
}

size_t dimOfMicrobatches(Value rows) {
  auto input = rows.getDefiningOp<ir::InputOp>();
  return input ? rowPlaceOf(input).value_or(RowPlace()).dim : 0;
}

}  // namespace

WholeBatch::WholeBatch(mlir::ModuleOp graph, int64_t microbatches)
    : graph_(graph), microbatches_(microbatches) {
  if (microbatches == 1) return;
  if (ir::hasOwnLoss(graph) && !hasRowMarks(graph)) {
    refuse("the graph was not cut into ", microbatches, " microbatches");
  }
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(ir::bodyOf(graph)))) {
    const auto isLate = [&](Value operand) { return ofLateSums_.contains(operand); };
    if (rowRoleOf(op) == RowRole::EarlySum) {
      op->getResult(0).replaceAllUsesWith(widenedOp(op));
    } else if (rowRoleOf(op) == RowRole::LateSum) {
      scale(op);
    } else if (op->getNumResults() > 0 && llvm::any_of(op->getOperands(), isLate)) {
      ofLateSums_.insert(op->getResult(0));
    }
  }
}

Value WholeBatch::widened(Value value) {
  if (const Value known = widened_.lookup(value)) return known;
  auto input = value.getDefiningOp<ir::InputOp>();
  if (!input) {
    const Value made = widenedOp(value.getDefiningOp());
    return widened_[value] = made;
  }
  auto standIn = llvm::cast<ir::InputOp>(mlir::OpBuilder(input->getNextNode()).clone(*input));
  holdAllMicrobatches(standIn, microbatches_);
  markAsUncut(standIn);
  standIns_.emplace_back(standIn, input);
  return widened_[value] = standIn;
}

// The copy has no chunk, so each that reads it works it out for itself.
Value WholeBatch::widenedOp(Operation* op) {
  ir::FactorRule rule = ir::plainRule(op);
  const int added = static_cast<int>(rule.sizes.size());
  rule.sizes.push_back(microbatches_);
  llvm::SmallVector<Value> operands = op->getOperands();
  for (auto [operand, factors] : llvm::zip(operands, rule.operands)) {
    if (rowRoleOf(operand.getDefiningOp()) != RowRole::Rows) continue;
    factors.insert(factors.begin() + static_cast<long>(dimOfMicrobatches(operand)), added);
    operand = widened(operand);
  }
  Operation* copy = mlir::OpBuilder(op).clone(*op);
  copy->setOperands(operands);
  copy->removeAttr(ir::kChunkAttr);
  copy->removeAttr(ir::kDeclaredAttr);
  const Value result = copy->getResult(0);
  if (rowRoleOf(op) == RowRole::Rows) {
    rule.result.insert(rule.result.begin(), added);
    copy->getResult(0).setType(
        ir::tensorType(op->getContext(), ir::dtypeOf(result), ir::pick(rule.sizes, rule.result)));
    if (std::optional<Layout> held = ir::heldLayoutOf(op)) {
      held->dims.insert(held->dims.begin(), Axes());
      ir::setHeldLayout(copy, *held);
    }
  }
  ir::setFactorMap(copy, rule);
  if (std::optional<ir::Strategy> strategy = ir::strategyOf(op)) {
    strategy->emplace_back();
    ir::setStrategy(copy, *strategy);
  }
  return result;
}

void WholeBatch::scale(Operation* sum) {
  Value part = sum->getResult(0);
  const auto uses = llvm::to_vector(llvm::make_pointer_range(part.getUses()));
  StepBuilder builder(graph_, ir::nameOf(sum));
  Value scaled;
  const auto build = [&] {
    const Term product = builder.apply(
        Function::Mul, {asItRests(builder, part), numberLike(builder, part, microbatches_)});
    scaled = builder.cast(product, ir::dtypeOf(part)).value;
  };
  placeAfter(builder.opsMadeBy(build), sum);
  for (mlir::OpOperand* use : uses) use->set(scaled);
  lateSums_[scaled] = part;
  ofLateSums_.insert(scaled);
}

// What the value would be if the late sums had no more parts than those so far.
Value WholeBatch::soFar(Value value) {
  if (!ofLateSums_.contains(value)) return value;
  if (const Value known = soFar_.lookup(value)) return known;
  Operation* op = value.getDefiningOp();
  Value made;
  if (const Value part = lateSums_.lookup(value)) {
    StepBuilder builder(graph_, ir::nameOf(part.getDefiningOp()));
    const Layout layout = restingLayoutOf(part.getDefiningOp());
    const auto build = [&] {
      // The running sum must stay as it is, so no collective and no message takes it directly.
      const Term total = builder.over(builder.accumulate(builder.addParts({part}, layout)), layout);
      made = builder.cast(builder.apply(Function::Copy, {total}), ir::dtypeOf(part)).value;
    };
    placeAfter(builder.opsMadeBy(build), op);
  } else {
    llvm::SmallVector<Value> operands;
    for (const Value operand : op->getOperands()) operands.push_back(soFar(operand));
    Operation* copy = mlir::OpBuilder(ir::bodyOf(graph_).getTerminator()).clone(*op);
    copy->setOperands(operands);
    made = copy->getResult(0);
  }
  return soFar_[value] = made;
}

Value WholeBatch::inLastMicrobatch(Value value) {
  StepBuilder builder(graph_, ir::nameOf(value.getDefiningOp()));
  if (!microbatch_) microbatch_ = builder.scalarInput("partita.microbatch", DType::I64).value;
  const Term isLast =
      builder.apply(Function::Equal, {{microbatch_, {}}, builder.integer(microbatches_ - 1)});
  const Term own = asItRests(builder, value);
  return builder.apply(Function::Select, {isLast, own, numberLike(builder, value, 0)}).value;
}

Value WholeBatch::once(Value value) {
  return microbatches_ == 1 ? value : inLastMicrobatch(soFar(value));
}

// The ops between the two are few and small, and every rank does them whole.
Value WholeBatch::slopeOf(Value loss, Value pivot) {
  const llvm::DenseSet<Value> active = findActiveValues(graph_, false);
  Operation* end = ir::bodyOf(graph_).getTerminator();
  StepBuilder builder(graph_, "loss");
  llvm::DenseMap<Value, Value> slopes;
  slopes[loss] = builder.cast(builder.real(1), ir::dtypeOf(loss)).value;
  for (Operation* op = loss.getDefiningOp(); op != pivot.getDefiningOp(); op = op->getPrevNode()) {
    const Value upstream = op->getNumResults() == 0 ? nullptr : slopes.lookup(op->getResult(0));
    if (!upstream) continue;
    op->removeAttr(ir::kStrategyAttr);
    op->removeAttr(ir::kHeldAttr);
    const auto asItIs = [](const Term& term) { return term.value; };
    ir::GradientBuilder rule(llvm::cast<ir::FactorOp>(op), upstream, activeOperands(op, active),
                             asItIs, end);
    for (const auto [operand, part] : llvm::zip(op->getOperands(), rule.run())) {
      if (!part) continue;
      Value& slope = slopes[operand];
      slope = slope ? builder.elementwise(Function::Add, {slope, part}) : part;
    }
  }
  const Value slope = slopes.lookup(pivot);
  return slope ? slope : builder.real(0).value;
}

OwnLoss WholeBatch::ownLoss(Value loss) {
  hoistScalarsOfInputs(graph_);
  StepBuilder builder(graph_, "loss");
  const auto shareOf = [&](Value scalar) {
    return Term(Real(builder, {scalar, {}}) * (1 / static_cast<double>(microbatches_))).value;
  };
  mlir::Block& body = ir::bodyOf(graph_);
  const auto marked = llvm::find_if(body, [](Operation& op) { return isPivot(&op); });
  Value pivot = marked == body.end() || microbatches_ == 1 ? loss : marked->getResult(0);
  double terms = 1;
  for (const auto& [scaled, part] : lateSums_) {
    if (part != pivot) continue;
    pivot = scaled;
    terms = static_cast<double>(microbatches_ *
                                elementCount(ir::plainRule(part.getDefiningOp()).sizes));
    break;
  }
  if (pivot == loss) {
    const Value share = shareOf(loss);
    return {.value = share, .root = share};
  }
  const Value whole = soFar(loss);
  const Value slope = slopeOf(whole, soFar(pivot));
  return {inLastMicrobatch(whole), shareOf(pivot), inLastMicrobatch(slope), terms};
}

void WholeBatch::bind(Value microbatch) {
  for (auto [standIn, input] : standIns_) {
    standIn.getResult().replaceAllUsesWith(input);
    standIn.erase();
  }
  if (!microbatch_) return;
  microbatch_.replaceAllUsesWith(microbatch);
  microbatch_.getDefiningOp()->erase();
}

}  // namespace partita::passes::train
