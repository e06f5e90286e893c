#include "tools/partita-opt/passes.h"

#include "strategy/plan/pin.h"

namespace partita::opt {

#define GEN_PASS_DEF_PLANPASS
#include "tools/partita-opt/passes.h.inc"

namespace {

struct PlanPass : impl::PlanPassBase<PlanPass> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    passes::PlanRequest request{
        .devices = devices, .cluster = clusterNamed(cluster), .options = {.mode = mode}};
    request.options.shards = shardsOf({shard.begin(), shard.end()});
    if (tensorParallel.hasValue()) request.options.tensorParallel = tensorParallel;
    if (contextParallel.hasValue()) request.options.contextParallel = contextParallel;
    if (randomStrategy.hasValue()) request.options.randomStrategy = randomStrategy;
    passes::planGraph(graph, request);
  }
};

}  // namespace
}  // namespace partita::opt
