#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations resizingOps() { return {}; }

}  // namespace partita::torch_import
