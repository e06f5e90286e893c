#pragma once

#include <filesystem>
#include <string_view>

#include "compiler/driver/job.h"

namespace partita {

// If the model has an adapter, writes its record into `staging`, which is to become the compiled
// folder `folder`. That reads all of the base's weights.
void recordAdapter(const Job& job, const std::filesystem::path& staging,
                   const std::filesystem::path& folder);

// What a record knows a stored tensor by. Checkpoints keep these, so the function cannot change.
uint64_t hashOfWeight(std::string_view bytes);

}  // namespace partita
