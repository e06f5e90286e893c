#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations indexingOps() { return {}; }

}  // namespace partita::torch_import
