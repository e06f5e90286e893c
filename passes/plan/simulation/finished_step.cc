#include "passes/plan/simulation/finished_step.h"

#include "ir/dialect/annotations.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"

namespace partita::passes {

void buildStep(mlir::ModuleOp graph, const std::optional<TrainingJob>& training,
               backend::Options& options, Verifying verifying) {
  if (training) {
    options.training = buildTrainingStep(graph, *training, verifying);
  } else if (ir::pipelineOf(graph) != Pipeline()) {
    options.batchRows = buildInferenceStep(graph);
  }
}

backend::Summary summarizeStep(mlir::ModuleOp graph, const std::optional<TrainingJob>& training,
                               backend::Options options) {
  buildStep(graph, training, options, Verifying::Never);
  runPasses(graph, partitionPasses(), Verifying::Never);
  return backend::measureProgram(graph, options);
}

}  // namespace partita::passes
