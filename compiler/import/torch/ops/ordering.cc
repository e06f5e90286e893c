#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations orderingOps() { return {}; }

}  // namespace partita::torch_import
