#include "passes/generate/generate.h"

namespace partita::passes {

void resizeStep(mlir::ModuleOp graph, const StepSizes& sizes) {
  runPasses(graph, {[&] { return createResize(sizes); }});
}

void buildGenerationStep(mlir::ModuleOp graph, const ProgramGeneration& generation) {
  const StepSizes limits{.tokens = generation.maxBatchTokens,
                         .sequences = generation.maxSequences,
                         .listedPages = generation.maxSequences * pagesFor(generation.maxContext),
                         .cachePages = generation.cachePages};
  ir::setGeneration(graph, generation);
  runPasses(graph, {[&] { return createResize(limits); }, createPackBatch}, Verifying::AtEnd);
}

}  // namespace partita::passes
