#include "passes/normalize/normalize.h"

#include "passes/passes.h"

namespace partita::passes {
namespace {

struct Flags : mlir::PassPipelineOptions<Flags> {
  Option<DType> dtype{*this, "dtype", llvm::cl::desc("The compute type"),
                      llvm::cl::init(DType::F32), ByName<DType>()};
  Option<bool> fusedAttention{*this, "fused-attention", llvm::cl::desc("Keep attention one op"),
                              llvm::cl::init(true)};
};

}  // namespace

PassList normalizePasses(const NormalizeOptions& options) {
  PassList passes{createMarkPinnedOps, createRefineDimensions, createSimplify,
                  // The slices that gathers become relate dimensions that seemed to be strangers.
                  createSliceGathers, createFoldConstants, createRefineDimensions, createSimplify,
                  createRecognizeActivations, createRecognizeNorms, createRecognizeSoftmax};
  const auto add = [&](const PassList& more) { llvm::append_range(passes, more); };
  if (options.fusedAttention) add({createRecognizeAttention, createSimplify});
  add({createFindCausality, createFoldConstants, createSimplify,
       [options] { return createSetPrecision({options.dtype}); }});
  // After the precision is set, so that the parts take the attention's type.
  if (!options.fusedAttention) add({createDecomposeAttention, createSimplify});
  add({createFindBlocks, createNameOps});
  return passes;
}

void registerNormalizePasses() {
  mlir::PassPipelineRegistration<Flags>(
      "partita-normalize", "From an imported graph to the one that is planned",
      [](mlir::OpPassManager& manager, const Flags& flags) {
        addPasses(manager, normalizePasses({flags.dtype, flags.fusedAttention}));
      });
}

}  // namespace partita::passes
