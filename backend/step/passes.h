#pragma once

// The passes on a step. backend/step/passes.td lists them, and each has a file of its own.

#include "backend/step/dialect.h"
#include "ir/pass/guarded_pass.h"

namespace partita::backend::step {

// Runs on each `step.program` of a module.
class StepPass : public passes::GuardedPass {
 protected:
  using GuardedPass::GuardedPass;

  virtual void runOn(ProgramOp program) = 0;

 private:
  void checkInput(mlir::ModuleOp module) const final;
  void run(mlir::ModuleOp module) final;
};

#define GEN_PASS_DECL
#include "backend/step/passes.h.inc"

// These schedule a step that has just been lowered, and plan its buffers. That settles its time and
// its memory.
passes::PassList schedulingPasses(const Options& options);
// Those, and then loops are rolled and the result is proved. Nothing changes it afterwards.
passes::PassList allPasses(const Options& options);

// For partita-opt.
void registerDialectAndPasses(mlir::DialectRegistry& dialects);

}  // namespace partita::backend::step
