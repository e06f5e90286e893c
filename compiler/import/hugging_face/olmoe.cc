#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {

void buildOlmoe(Network& network) {
  const Config& config = network.config();
  const int64_t experts = expertCount(config, "num_experts", "num_local_experts");
  DecoderSpec spec = llamaSpec(network);
  spec.headNorm = HeadNorm::AllHeads;
  if (config.isSet("clip_qkv")) spec.qkvLimit = config.positive("clip_qkv");
  spec.expertLayer = [&](const std::string& mlp, Value x) {
    const Routes routes =
        softmaxRouter(network, mlp + ".gate", x, {experts, config.flag("norm_topk_prob")});
    return routedMlp(network, mlp, x, routes, "intermediate_size");
  };
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
