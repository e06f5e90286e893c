#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations poolingOps() { return {}; }

}  // namespace partita::torch_import
