#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations reducingOps() { return {}; }

}  // namespace partita::torch_import
