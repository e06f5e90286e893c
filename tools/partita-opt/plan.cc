#include "tools/partita-opt/passes.h"

namespace partita::opt {

#define GEN_PASS_DEF_PLANPASS
#include "tools/partita-opt/passes.h.inc"

namespace {

struct PlanPass : impl::PlanPassBase<PlanPass> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    passes::PlanRequest request{.devices = devices, .cluster = clusterNamed(cluster), .mode = mode};
    request.pins.assign(shard.begin(), shard.end());
    if (tensorParallel.hasValue()) request.tensorParallel = tensorParallel;
    if (contextParallel.hasValue()) request.contextParallel = contextParallel;
    if (randomStrategy.hasValue()) request.randomSeed = randomStrategy;
    passes::planGraph(graph, request);
  }
};

}  // namespace
}  // namespace partita::opt
