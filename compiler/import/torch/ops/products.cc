#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations productOps() { return {}; }

}  // namespace partita::torch_import
