#include "passes/normalize/normalize.h"

#include "passes/normalize/steps.h"

namespace partita::passes {

std::vector<GraphPass> normalizePasses(const NormalizeOptions& options) {
  std::vector<GraphPass> passes{
      markPinnedOpsPass(), refineDimensionsPass(), simplifyPass(),
      // The slices that gathers become relate dimensions that seemed to be strangers.
      sliceGathersPass(), foldConstantsPass(), refineDimensionsPass(), simplifyPass(),
      recognizeActivationsPass(), recognizeNormsPass(), recognizeSoftmaxPass()};
  const auto add = [&](std::initializer_list<GraphPass> more) {
    passes.insert(passes.end(), more);
  };
  if (options.fusedAttention) add({recognizeAttentionPass(), simplifyPass()});
  add({findCausalityPass(), foldConstantsPass(), simplifyPass(), setPrecisionPass(options.dtype)});
  // After the precision is set, so that the parts take the attention's type.
  if (!options.fusedAttention) add({decomposeAttentionPass(), simplifyPass()});
  add({findBlocksPass(), nameOpsPass()});
  return passes;
}

}  // namespace partita::passes
