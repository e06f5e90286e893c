#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations viewOps() { return {}; }

}  // namespace partita::torch_import
