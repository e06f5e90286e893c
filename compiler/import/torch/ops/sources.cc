#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations sourceOps() { return {}; }

}  // namespace partita::torch_import
