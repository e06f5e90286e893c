#pragma once

#include <vector>

#include "runtime/serve/engine.h"

namespace partita::runtime {

using Contexts = std::vector<std::vector<int32_t>>;

// Refuses sizes that the step was not compiled for. By default, one sequence of up to 1,024 tokens.
Contexts randomContexts(const ProgramGeneration& limits, std::optional<int64_t> sequences,
                        std::optional<int64_t> tokens);

// Collective. Caches the contexts, which fit, and times the step that decodes their last tokens:
// from building the batch to having the next tokens on the host.
Benchmark timeDecoding(Engine& engine, const Contexts& contexts, int64_t steps);

}  // namespace partita::runtime
