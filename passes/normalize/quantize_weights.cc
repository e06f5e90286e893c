#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "passes/passes.h.inc"

namespace {

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void run(mlir::ModuleOp /*graph*/) override { markAllAnalysesPreserved(); }
};

}  // namespace
}  // namespace partita::passes
