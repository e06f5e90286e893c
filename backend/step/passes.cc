#include "backend/step/passes.h"

#include "backend/step/split_products.h"
#include "base/support/error.h"

namespace partita::backend::step {
namespace {

#define GEN_PASS_REGISTRATION
#include "backend/step/passes.h.inc"

}  // namespace

void StepPass::checkInput(mlir::ModuleOp module) const {
  if (!llvm::all_of(*module.getBody(), llvm::IsaPred<ProgramOp>)) {
    refuse(getArgument().str(), " takes a step.program; run step-lower first");
  }
}

void StepPass::run(mlir::ModuleOp module) {
  for (const ProgramOp program : module.getOps<ProgramOp>()) runOn(program);
}

passes::PassList schedulingPasses(const Options& options) {
  const bool isCuda = options.target == Target::Cuda;
  passes::PassList list;
  if (isCuda && options.fusion) list.emplace_back(createGroupLaunches);
  if (options.training) list.emplace_back(createAssignModes);
  if (options.countParts)
    list.emplace_back([rule = options.countParts] { return createSplitProductsBy(rule); });
  // The CPU's ranks would only wait somewhere else.
  if (isCuda && options.overlap) list.emplace_back(createOverlap);
  if (isCuda && options.fusion) list.emplace_back(createFuseOperands);
  list.emplace_back(createPlanBuffers);
  return list;
}

passes::PassList allPasses(const Options& options) {
  passes::PassList list = schedulingPasses(options);
  list.insert(list.end(), {createRollLoops, createProve});
  return list;
}

void registerDialectAndPasses(mlir::DialectRegistry& dialects) {
  dialects.insert<StepDialect>();
  registerStepPasses();
}

}  // namespace partita::backend::step
