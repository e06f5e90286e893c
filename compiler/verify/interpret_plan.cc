#include "compiler/verify/interpret_plan.h"

#include "base/support/files.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/partition/partition.h"
#include "passes/plan/simulation/finished_step.h"

namespace partita {
namespace {

// The interpreter reads parameters from files.
void storeHeldWeights(mlir::ModuleOp graph, const HeldWeights& weights,
                      const std::filesystem::path& path) {
  AtomicFile file(path);
  for (const HeldBytes& held : weights) file.append(held.bytes);
  file.commit();
  for (ir::ParameterOp parameter : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    if (parameter.getFile() == kHeldWeightsFile) parameter.setFile(path.string());
  }
}

void addRuntimeInputs(mlir::ModuleOp step, ir::NamedTensors& inputs) {
  for (ir::InputOp input : ir::bodyOf(step).getOps<ir::InputOp>()) {
    if (!input.getLabel().starts_with(training::kReservedPrefix)) continue;
    const Shape shape = ir::shapeOf(input);
    inputs.try_emplace(input.getLabel().str(),
                       ir::Tensor::ofIntegers(DType::I64, shape, Shape(elementCount(shape), 1)));
  }
}

}  // namespace

ir::NamedTensors interpretPlan(const Job& job, ir::NamedTensors inputs) {
  const PlannedGraph planned = job.plan();
  backend::Options unused;
  passes::buildStep(*planned.graph, planned.plan.training, unused);
  passes::runPasses(*planned.graph, passes::partitionPasses());
  const TemporaryFolder scratch;
  storeHeldWeights(*planned.graph, job.source().heldWeights(), scratch.path() / "weights");
  addRuntimeInputs(*planned.graph, inputs);
  return ir::interpret(*planned.graph, inputs);
}

}  // namespace partita
