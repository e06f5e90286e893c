#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations convolvingOps() { return {}; }

}  // namespace partita::torch_import
