#include "passes/partition/partition.h"

#include "passes/passes.h"

namespace partita::passes {

PassList partitionPasses() {
  return {createDecomposeComposites, createCastToFp8, createInsertReshards, createLowerReshards,
          createVerifyPieces};
}

void registerPartitionPasses() {
  mlir::PassPipelineRegistration<>(
      "partita-partition", "From a planned graph to local shapes and collectives",
      [](mlir::OpPassManager& manager) { addPasses(manager, partitionPasses()); });
}

}  // namespace partita::passes
