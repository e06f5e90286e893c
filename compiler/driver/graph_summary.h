#pragma once

#include <filesystem>

#include "ir/dialect/dialect.h"

namespace partita {

// Leaves in a compiled folder what tells its model from another with the same parameters: a Hugging
// Face model's config, or a summary of the graph. See base/checkpoints/config.h.
void describeModel(const std::filesystem::path& model, mlir::ModuleOp imported,
                   const std::filesystem::path& folder);

}  // namespace partita
