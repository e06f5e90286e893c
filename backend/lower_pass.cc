// How partita-opt gets from a graph to its step.

#include "backend/lower.h"
#include "backend/step/passes.h"
#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_LOWER
#define GEN_PASS_DEF_VERIFYCOLLECTIVES
#include "backend/step/passes.h.inc"

namespace {

// The compiler's driver gives the back end only graphs that pass this.
void checkIsPartitioned(mlir::ModuleOp graph) {
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (llvm::isa<ir::ReshardOp>(op)) {
      refuse(ir::nameOf(&op), ": a reshard has no schedule; run partita-lower-reshards first");
    }
    if (!llvm::all_of(op.getResults(), ir::isPartitioned)) {
      refuse(ir::nameOf(&op), ": has no layout; run partita-partition first");
    }
  }
  for (const std::string& fault :
       {ir::findAxesFault(ir::meshOf(graph), {}), ir::findPipelineFault(graph)}) {
    if (!fault.empty()) refuse(fault);
  }
  if (const std::string fault = ir::findPieceFault(graph); !fault.empty()) refuse(fault);
}

Options optionsOf(bool isCuda, bool trains) {
  Options options{.target = isCuda ? Target::Cuda : Target::Cpu};
  if (trains) options.training.emplace();
  return options;
}

struct Lower : impl::LowerBase<Lower> {
  using LowerBase::LowerBase;

  void run(mlir::ModuleOp graph) override {
    checkIsPartitioned(graph);
    const LoweredStep lowered(graph, optionsOf(cuda, trains));
    graph.getBodyRegion().takeBody(lowered.builder.module().getBodyRegion());
    graph->setAttrs(llvm::ArrayRef<mlir::NamedAttribute>());
  }
};

struct VerifyCollectives : impl::VerifyCollectivesBase<VerifyCollectives> {
  using VerifyCollectivesBase::VerifyCollectivesBase;

  void run(mlir::ModuleOp graph) override {
    checkIsPartitioned(graph);
    const Options options = optionsOf(cuda, trains);
    passes::runPasses(LoweredStep(graph, options).builder.module(), allPasses(options));
  }
};

}  // namespace
}  // namespace partita::backend::step
