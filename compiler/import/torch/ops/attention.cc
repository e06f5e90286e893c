#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations attentionOps() { return {}; }

}  // namespace partita::torch_import
