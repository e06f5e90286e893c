#include <algorithm>
#include <numeric>

#include "base/support/error.h"
#include "strategy/formats/foreign_layout.h"

namespace partita {
namespace {

template <class... Parts>
std::string line(const Parts&... parts) {
  return concat(parts..., '\n');
}

// Spelled out: a shell would take the shorter t*4 for a glob.
std::string layoutString(const std::vector<int64_t>& layers) {
  std::string text = "E";
  for (const int64_t count : layers) text += std::string(count, 't') + '|';
  text.back() = 'L';
  return text;
}

// The plainest flags that say it, since older releases know no layout string.
std::string cutFlags(const ForeignLayout& layout, std::vector<std::string>& notes) {
  const std::vector<int64_t>& layers = layout.layers;
  const auto areEqual = [](auto first, auto last) {
    return std::adjacent_find(first, last, std::not_equal_to()) == last;
  };
  const int64_t virtualStages = layout.pipeline.virtualStages;
  if (areEqual(layers.begin(), layers.end())) {
    return virtualStages > 1 ? line("--num-virtual-stages-per-pipeline-rank ", virtualStages) : "";
  }
  if (virtualStages == 1 && std::ranges::min(layers) > 0 &&
      areEqual(layers.begin() + 1, layers.end() - 1)) {
    return line("--decoder-first-pipeline-num-layers ", layers.front()) +
           line("--decoder-last-pipeline-num-layers ", layers.back());
  }
  notes.emplace_back(
      "The pipeline's layout has | in it: give the flags as $(cat FILE), or put it in quotes.");
  return line("--pipeline-model-parallel-layout ", layoutString(layers));
}

const char* transferOf(ContextAttention way) {
  if (way == ContextAttention::Ring) return "p2p";
  return way == ContextAttention::Heads ? "a2a" : "all_gather";
}

std::string shardingFlags(int zero) {
  std::string flags = line("--overlap-grad-reduce");
  if (zero >= 1) flags += line("--use-distributed-optimizer") + line("--overlap-param-gather");
  if (zero < 2) return flags;
  return flags + line("--use-megatron-fsdp") +
         line("--data-parallel-sharding-strategy optim_grads", zero == 3 ? "_params" : "") +
         line("--no-gradient-accumulation-fusion") + line("--ckpt-format fsdp_dtensor");
}

std::string recomputeFlags(Recompute recompute) {
  if (recompute == Recompute::None) return "";
  if (recompute == Recompute::Selective) {
    return line("--recompute-granularity selective") + line("--recompute-modules layernorm");
  }
  return line("--recompute-granularity full") + line("--recompute-method uniform") +
         line("--recompute-num-layers 1");
}

}  // namespace

std::string toMegatronFlags(const ForeignLayout& layout, std::vector<std::string>& notes) {
  std::string flags = line("--tensor-model-parallel-size ", layout.tensor);
  if (layout.isSequenceParallel) flags += line("--sequence-parallel");
  if (layout.overlapsProducts) flags += line("--tp-comm-overlap");
  flags += line("--context-parallel-size ", layout.context);
  if (layout.context > 1) flags += line("--cp-comm-type ", transferOf(layout.contextAttention));
  if (layout.hasExperts) {
    flags += line("--expert-model-parallel-size ", layout.expert);
    flags += line("--expert-tensor-parallel-size ", layout.expertTensor);
  }
  flags += line("--pipeline-model-parallel-size ", layout.pipeline.stages);
  flags += line("--num-layers ", std::reduce(layout.layers.begin(), layout.layers.end()));
  flags += cutFlags(layout, notes);
  flags += line("--seq-length ", layout.sequence);
  flags += line("--micro-batch-size ", layout.microbatchRows());
  flags += line("--global-batch-size ", layout.batch);
  const bool hasCopies = layout.data * layout.context > 1;
  if (hasCopies) flags += shardingFlags(layout.zero);
  flags += recomputeFlags(layout.recompute);
  if (layout.dtype != DType::F32) flags += line(layout.dtype == DType::F16 ? "--fp16" : "--bf16");

  if (hasCopies && layout.zero >= 2) {
    notes.emplace_back("Its FSDP needs CUDA_DEVICE_MAX_CONNECTIONS unset, or above 1.");
  } else if (layout.tensor * layout.context > 1) {
    notes.emplace_back("On GPUs before Blackwell it needs CUDA_DEVICE_MAX_CONNECTIONS=1.");
  }
  return flags;
}

}  // namespace partita
