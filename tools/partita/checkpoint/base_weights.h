#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/checkpoints/adapter_record.h"
#include "tools/partita/checkpoint/model_tensor.h"

namespace partita::checkpoint {

// The base of an adapter, from `folder` or else from where the record says that it was. A folder is
// a Hugging Face model's or a compiled one. Refuses any whose values are not the base's.
std::vector<ModelTensor> findBaseWeights(const AdapterRecord& record,
                                         const std::optional<std::filesystem::path>& folder);

}  // namespace partita::checkpoint
