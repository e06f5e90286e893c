#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations elementwiseOps() { return {}; }

}  // namespace partita::torch_import
