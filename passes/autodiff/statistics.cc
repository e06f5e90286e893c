// Running statistics: parameters that a step gives the values that its forward pass worked out.

#include "llvm/ADT/SetVector.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/whole_batch.h"

namespace partita::passes::train {
namespace {

constexpr const char* kNextOutputPrefix = "next/";

// In the statistic's own dimensions, and in a type that can be summed.
mlir::Value fitted(StepBuilder& builder, mlir::Value next, ir::ParameterOp statistic) {
  const Shape shape = ir::shapeOf(statistic);
  const DType type = isFloat(ir::dtypeOf(statistic)) ? DType::F32 : DType::I64;
  if (elementCount(ir::shapeOf(next)) != elementCount(shape)) {
    refuse("the state ", printable(ir::nameOf(statistic)), " has the shape ", toString(shape),
           ", and its next value ", toString(ir::shapeOf(next)));
  }
  if (ir::shapeOf(next) != shape) next = builder.reshape(next, shape);
  return builder.cast(builder.over(next, restingLayoutOf(next.getDefiningOp())), type).value;
}

// The back end may work any other op out inside the kernel of its reader.
bool isSurelyStored(mlir::Operation* op) {
  if (!llvm::isa<ir::DotOp>(op)) return llvm::isa<ir::ProductOp>(op);
  const ir::FactorRule rule = ir::plainRule(op);
  const ir::Factors shared = ir::common(rule.operands[0], rule.operands[1]);
  return isFloat(ir::dtypeOf(op->getResult(0))) && !ir::without(rule.result, shared).empty();
}

// Whether the kernel that assigns `next` might read another statistic, after that has changed.
bool readsOtherState(mlir::Value next, ir::ParameterOp statistic) {
  llvm::SetVector<mlir::Operation*> reached;
  reached.insert(next.getDefiningOp());
  for (size_t at = 0; at < reached.size(); ++at) {
    mlir::Operation* op = reached[at];
    if (op != statistic && isStatistic({op})) return true;
    if (isSurelyStored(op)) continue;
    for (const mlir::Value operand : op->getOperands()) reached.insert(operand.getDefiningOp());
  }
  return false;
}

}  // namespace

std::vector<Gradient> takeStatistics(mlir::ModuleOp graph, const TrainingJob& job,
                                     WholeBatch& batch) {
  mlir::Block& body = ir::bodyOf(graph);
  std::map<std::string, ir::ParameterOp> parameters;
  for (ir::ParameterOp op : body.getOps<ir::ParameterOp>()) {
    if (op.getRole() == WeightRole::Statistic) parameters[ir::nameOf(op)] = op;
  }
  std::vector<Gradient> statistics;
  for (ir::OutputOp output : llvm::to_vector(body.getOps<ir::OutputOp>())) {
    if (!ir::isNextValue(output)) continue;
    const std::string name = ir::nameOf(output).substr(ir::kNextPrefix.size());
    const auto found = parameters.find(name);
    if (found == parameters.end()) {
      refuse("the output ", printable(ir::nameOf(output)), " is for no statistic");
    }
    mlir::Value next = output.getValue();
    output.erase();
    StepBuilder builder(graph, name);
    next = fitted(builder, batch.once(next), found->second);
    // One microbatch gives it, so the sum only stores it until the update.
    if (loops(graph, job) || readsOtherState(next, found->second)) next = builder.accumulate(next);
    statistics.push_back({found->second, {next}, restingLayoutOf(found->second)});
  }
  return statistics;
}

bool isStatistic(const Gradient& gradient) {
  auto parameter = llvm::dyn_cast<ir::ParameterOp>(gradient.source);
  return parameter && parameter.getRole() == WeightRole::Statistic;
}

void outputStatistics(mlir::ModuleOp graph, const std::vector<Gradient>& statistics) {
  for (const Gradient& statistic : statistics) {
    auto stored = llvm::cast<ir::ParameterOp>(statistic.source);
    StepBuilder builder(graph, ir::nameOf(stored) + "/update");
    const mlir::Value next =
        builder.apply(ir::Function::Copy, {builder.over(statistic.parts[0], statistic.layout)})
            .value;
    builder.output(kNextOutputPrefix + ir::nameOf(stored), next, ir::dtypeOf(next));
    next.getUsers().begin()->setAttr("shape", stored.getShapeAttr());
  }
}

void updateStatistics(mlir::ModuleOp graph, const std::vector<Gradient>& statistics,
                      mlir::Value squares, mlir::Value factor) {
  for (const Gradient& statistic : statistics) {
    StepBuilder builder(graph, ir::nameOf(statistic.source) + "/update");
    const ir::Real total =
        ir::Real(builder, {squares, {}}) * ir::Real(builder, {factor, {}}).apply(ir::Function::Abs);
    const ir::Term isFinite = total.isBelow(total.constant(HUGE_VAL));
    const mlir::Value stored = statistic.source->getResult(0);
    const ir::Term old = builder.over(stored, statistic.layout);
    const ir::Term next = builder.cast({statistic.parts[0], old.factors}, ir::dtypeOf(stored));
    builder.assign({{stored, builder.apply(ir::Function::Select, {isFinite, next, old}).value}});
  }
}

}  // namespace partita::passes::train
