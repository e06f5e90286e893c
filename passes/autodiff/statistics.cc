// Running statistics: parameters that a step gives the values that its forward pass worked out.

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/steps.h"

namespace partita::passes::train {

std::vector<Gradient> takeStatistics(mlir::ModuleOp graph, const TrainingJob& job) {
  mlir::Block& body = ir::bodyOf(graph);
  std::map<std::string, ir::ParameterOp> parameters;
  for (ir::ParameterOp op : body.getOps<ir::ParameterOp>()) {
    if (op.getRole() == WeightRole::Statistic) parameters[ir::nameOf(op)] = op;
  }
  std::vector<Gradient> statistics;
  for (ir::OutputOp output : llvm::to_vector(body.getOps<ir::OutputOp>())) {
    const auto found = parameters.find(output.getLabel().substr(ir::kNextPrefix.size()).str());
    if (!ir::isNextValue(output) || found == parameters.end()) continue;
    mlir::Value next = output.getValue();
    output.erase();
    if (job.optimizer == Optimizer::None) continue;
    // There is one microbatch, so the sum only carries the value out of the loop.
    if (loops(graph, job)) next = StepBuilder(graph, found->first).accumulate(next);
    statistics.push_back({found->second, {next}, restingLayoutOf(found->second)});
  }
  return statistics;
}

bool isStatistic(const Gradient& gradient) {
  auto parameter = llvm::dyn_cast<ir::ParameterOp>(gradient.source);
  return parameter && parameter.getRole() == WeightRole::Statistic;
}

void updateStatistics(mlir::ModuleOp graph, const std::vector<Gradient>& statistics,
                      mlir::Value squares) {
  for (const Gradient& statistic : statistics) {
    StepBuilder builder(graph, ir::nameOf(statistic.source) + "/update");
    const ir::Real total(builder, {squares, {}});
    const ir::Term isFinite = total.isBelow(total.constant(HUGE_VAL));
    const mlir::Value stored = statistic.source->getResult(0);
    const ir::Real old(builder, builder.over(stored, statistic.layout));
    const ir::Real next(builder, builder.over(statistic.parts[0], statistic.layout));
    builder.assign({{stored, builder.cast(next.where(isFinite, old), ir::dtypeOf(stored)).value}});
  }
}

}  // namespace partita::passes::train
