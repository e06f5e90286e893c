#pragma once

#include <vector>

#include "runtime/core/inputs.h"
#include "runtime/train/batch_format.h"

namespace partita::runtime {

// The inputs of one training step, from all of its batch. With the model's own loss they are the
// model's inputs, of any shapes. Otherwise they are columns, as of a data set.
MatchedInputs matchWholeBatch(const Manifest& manifest, const BatchFormat& format,
                              const std::vector<LentTensor>& given);

}  // namespace partita::runtime
