#pragma once

#include <vector>

#include "runtime/abi/abi.h"
#include "runtime/core/whole_tensors.h"

namespace partita::runtime {

// Refuses a tensor whose type, shape and size disagree.
LentTensor lendGivenTensor(const PartitaTensor& given);

// Refuses a name that comes twice.
void checkNamesDiffer(const std::vector<LentTensor>& tensors);

}  // namespace partita::runtime
