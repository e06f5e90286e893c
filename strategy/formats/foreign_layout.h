#pragma once

// A plan in the terms of the systems that train transformers from a few numbers.

#include <string>
#include <vector>

#include "strategy/plan/parallelism.h"

namespace partita {

enum class ForeignSystem { Megatron, Torchtitan };

const char* nameOf(ForeignSystem system);  // "Megatron-LM"

struct ForeignLayout {
  int64_t data = 1, tensor = 1, context = 1;
  Pipeline pipeline;
  std::vector<int64_t> layers;  // Of each chunk. The embedding and the head are not counted.
  int64_t batch = 1, sequence = 1;
  ContextAttention contextAttention = ContextAttention::Ring;
  bool isSequenceParallel = false;  // Norms are split among the tensor-parallel ranks too.
  bool overlapsProducts = false;
  int zero = 0;
  Recompute recompute = Recompute::None;
  DType dtype = DType::F32;
  bool hasExperts = false;
  int64_t expert = 1, expertTensor = 1;

  int64_t microbatchRows() const { return batch / data / pipeline.microbatches; }  // A rank's.
  bool operator==(const ForeignLayout&) const = default;
};

struct NearestLayout {
  ForeignLayout layout;
  // Whole sentences, which hold no text of the plan's.
  std::vector<std::string> losses;
  // Whether the layout is the plan's own in all, or in all but the order of the pipeline's tasks.
  bool keepsWork = false;
};

// Refuses a plan that does not train a transformer, or whose job the system cannot spread over as
// many devices.
NearestLayout nearestLayout(const Plan& plan, ForeignSystem system);

// A flag a line, with no comment and nothing that a shell would expand in $(cat FILE). Adds to
// `notes` what else a launch needs.
std::string toMegatronFlags(const ForeignLayout& layout, std::vector<std::string>& notes);
// Tables of a job's TOML file, with the losses as comments.
std::string toTorchtitanSettings(const NearestLayout& nearest);

}  // namespace partita
