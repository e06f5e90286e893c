#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations recurrentOps() { return {}; }

}  // namespace partita::torch_import
