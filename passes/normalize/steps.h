#pragma once

// The passes that normalizePasses puts in order. Each is right for any graph, but finds the most in
// one that has been refined and simplified.

#include "passes/graph_pass.h"

namespace partita::passes {

GraphPass markPinnedOpsPass();
GraphPass refineDimensionsPass();
GraphPass simplifyPass();
GraphPass sliceGathersPass();
GraphPass foldConstantsPass();
GraphPass recognizeActivationsPass();
GraphPass recognizeNormsPass();
GraphPass recognizeSoftmaxPass();
GraphPass recognizeAttentionPass();
GraphPass findCausalityPass();
GraphPass setPrecisionPass(DType type);
GraphPass decomposeAttentionPass();
GraphPass findBlocksPass();
GraphPass nameOpsPass();

}  // namespace partita::passes
