#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations channelNormOps() { return {}; }

}  // namespace partita::torch_import
