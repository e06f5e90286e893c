#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

// `--dropout 0` asks for a step that draws nothing.
Value jittered(Network& network, const std::string& mlp, Value x) {
  const std::optional<TrainingJob>& job = network.task().training;
  if (!job || job->dropout == 0) return x;
  const std::string key = "router_jitter_noise";
  const double noise = network.config().real(key, 0);
  if (noise >= 1) network.config().refuseField(key, "; it must be below 1");
  x = network.dropout(mlp + ".jitter", x, noise);
  if (noise > 0) x.getDefiningOp<ir::DropoutOp>().setJitter(true);
  return x;
}

}  // namespace

void buildMixtral(Network& network) {
  const Config& config = network.config();
  const int64_t experts = expertCount(config, "num_local_experts", "num_experts");
  DecoderSpec spec{.window = windowOfAllLayers(config)};
  // transformers 5 calls the module mlp, and by default still saves it under its old name.
  if (!network.checkpoint().hasModule("layers.0.mlp")) spec.mlpModule = "block_sparse_moe";
  spec.expertLayer = [&](const std::string& mlp, Value x) {
    x = jittered(network, mlp, x);
    const Routes routes = softmaxRouter(network, mlp + ".gate", x, {experts});
    return routedMlp(network, mlp, x, routes, "intermediate_size", {"w1", "w3", "w2"});
  };
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
