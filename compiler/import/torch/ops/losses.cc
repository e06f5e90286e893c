#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {

Translations lossOps() { return {}; }

}  // namespace partita::torch_import
