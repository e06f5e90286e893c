#pragma once

#include <filesystem>

#include "compiler/driver/model_source.h"

namespace partita {

// Leaves in a compiled folder what tells its model from another with the same parameters: a Hugging
// Face model's config, or a summary of the graph. See base/checkpoints/config.h.
void describeModel(const ModelSource& model, const std::filesystem::path& folder);

}  // namespace partita
