#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations normOps() { return {}; }

}  // namespace partita::torch_import
