#pragma once

// What the checkpoint of an adapter exports. The checkpoint must outlive the tensors.

#include <vector>

#include "base/checkpoints/adapter_record.h"
#include "tools/partita/checkpoint/model_tensor.h"

namespace partita::checkpoint {

// The adapter's own, under PEFT's keys.
std::vector<ModelTensor> adapterTensors(CheckpointReader& checkpoint, const AdapterRecord& record);

// The whole model's. Those that get an update are f32.
std::vector<ModelTensor> mergedTensors(CheckpointReader& checkpoint, const AdapterRecord& record,
                                       const std::vector<ModelTensor>& base);

}  // namespace partita::checkpoint
