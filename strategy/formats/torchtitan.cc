#include "base/support/error.h"
#include "strategy/formats/foreign_layout.h"

namespace partita {
namespace {

template <class Value>
std::string setting(const char* key, const Value& value) {
  return concat(key, " = ", value, '\n');
}

std::string textSetting(const char* key, const char* value) {
  return setting(key, concat('"', value, '"'));
}

// By the names of torchtitan's own models.
std::string modulesOfChunks(const std::vector<int64_t>& layers) {
  std::string text = "[\n";
  int64_t layer = 0;
  for (size_t chunk = 0; chunk < layers.size(); ++chunk) {
    std::string names;
    const auto add = [&](const std::string& name) {
      names += concat(names.empty() ? "" : ", ", '"', name, '"');
    };
    if (chunk == 0) add("tok_embeddings");
    for (const int64_t end = layer + layers[chunk]; layer < end; ++layer) {
      add(concat("layers.", layer));
    }
    if (chunk + 1 == layers.size()) {
      add("norm");
      add("output");
    }
    text += "  [" + names + "],\n";
  }
  return text + "]";
}

std::string pipelineSettings(const ForeignLayout& layout) {
  const Pipeline& pipeline = layout.pipeline;
  std::string text = setting("pipeline_parallel_degree", pipeline.stages);
  if (pipeline.stages == 1) return text;
  const char* interleaved = pipeline.splitsBackward() ? "InterleavedZeroBubble" : "Interleaved1F1B";
  return text +
         textSetting("pipeline_parallel_schedule",
                     pipeline.virtualStages > 1 ? interleaved : "1F1B") +
         setting("pipeline_parallel_microbatch_size", layout.microbatchRows()) +
         setting("module_fqns_per_model_part", modulesOfChunks(layout.layers));
}

std::string parallelismTable(const ForeignLayout& layout) {
  // The experts' devices come out of those that shard.
  const bool shards = layout.zero > 0 || layout.expert > 1;
  std::string text = "[parallelism]\n" +
                     setting("data_parallel_replicate_degree", shards ? 1 : layout.data) +
                     setting("data_parallel_shard_degree", shards ? layout.data : 1);
  if (shards) {
    text += textSetting("fsdp_reshard_after_forward", layout.zero == 3 ? "always" : "never");
  }
  text += setting("tensor_parallel_degree", layout.tensor);
  if (layout.overlapsProducts) text += setting("enable_async_tensor_parallel", "true");
  text += setting("context_parallel_degree", layout.context);
  if (layout.context > 1) {
    const bool gathers = layout.contextAttention == ContextAttention::Gather;
    text += textSetting("context_parallel_rotate_method", gathers ? "allgather" : "alltoall");
  }
  if (layout.hasExperts) {
    text += setting("expert_parallel_degree", layout.expert);
    text += setting("expert_tensor_parallel_degree", layout.expertTensor);
  }
  return text + pipelineSettings(layout);
}

// A pipeline cuts its local batch into microbatches. Without one, local batches are accumulated.
std::string trainingTable(const ForeignLayout& layout) {
  const bool isPipelined = layout.pipeline.stages > 1;
  return "[training]\n" +
         setting("local_batch_size",
                 isPipelined ? layout.batch / layout.data : layout.microbatchRows()) +
         setting("global_batch_size", layout.batch) + setting("seq_len", layout.sequence) +
         textSetting("mixed_precision_param", factsOf(layout.dtype).torchName);
}

}  // namespace

std::string toTorchtitanSettings(const NearestLayout& nearest) {
  const ForeignLayout& layout = nearest.layout;
  std::string text =
      concat("# For ", layout.data * layout.tensor * layout.context * layout.pipeline.stages,
             " GPUs. Merge these tables into your model's file.\n");
  for (const std::string& loss : nearest.losses) text += "# Lost: " + loss + "\n";
  text += "\n" + trainingTable(layout) + "\n" + parallelismTable(layout);
  text += "\n[activation_checkpoint]\n" + textSetting("mode", nameOf(layout.recompute));
  if (layout.recompute == Recompute::Selective) text += textSetting("selective_ac_option", "op");
  // Only compiled blocks overlap their products.
  if (layout.overlapsProducts) text += "\n[compile]\n" + setting("enable", "true");
  return text;
}

}  // namespace partita
