// GPT-NeoX and Pythia.

#include <cmath>

#include "base/support/error.h"
#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {

void buildGptNeoX(Network& network) {
  const Config& config = network.config();
  const Task& task = network.task();
  refuseWindow(network);
  const int64_t width = config.integer("hidden_size");
  const int64_t layers = network.layerCount("num_hidden_layers");
  const int64_t heads = config.integer("num_attention_heads");
  const int64_t headWidth = network.headWidth(width, heads, "num_attention_heads");
  if (config.isSet("head_dim") && config.integer("head_dim", std::nullopt) != headWidth) {
    config.refuseField("head_dim", concat(", but the heads of gpt_neox are ", headWidth, " wide"));
  }
  const int64_t inner = config.integer("intermediate_size");
  const double epsilon = config.real("layer_norm_eps");
  const bool isParallel = config.flag("use_parallel_residual");
  const double hiddenRate = network.dropoutRate({"hidden_dropout"}, 0);
  const LinearSpec projection{.hasBias = config.flag("attention_bias")};
  const SelfAttentionSpec attention{.scale = 1 / std::sqrt(headWidth),
                                    .causal = true,
                                    .dropout = network.dropoutRate({"attention_dropout"}, 0)};

  const Rotary rotary(network, task.base + "rotary_emb", headWidth,
                      config.integer("max_position_embeddings"),
                      {.baseKey = "rotary_emb_base", .shareKey = "rotary_pct"});
  // transformers 5 calls the head lm_head, and still saves it under its old name.
  const char* head = network.checkpoint().hasModule("lm_head") ? "lm_head" : "embed_out";
  const Vocabulary vocabulary(network, {task.base + "embed_in", head}, width);
  Value hidden = network.dropout(task.base + "emb_dropout", vocabulary.embed(), hiddenRate);

  for (int64_t index = 0; index < layers; ++index) {
    const std::string layer = concat(task.base, "layers.", index);
    const std::string attn = layer + ".attention";
    Value x = network.layerNorm(layer + ".input_layernorm", hidden, epsilon);
    x = network.linear(attn + ".query_key_value", x, 3 * width, projection);
    x = network.in(attn).reshape(x, {task.batch, task.seq, heads, 3, headWidth});
    const Value query = rotary.apply(attn + ".q_rotary", network.pick(attn, x, 3, 0));
    const Value key = rotary.apply(attn + ".k_rotary", network.pick(attn, x, 3, 1));
    x = network.attention(attn, query, key, network.pick(attn, x, 3, 2), attention);
    x = network.linear(attn + ".dense", x, width, projection);
    x = network.dropout(layer + ".post_attention_dropout", x, hiddenRate);
    const Value attended = network.add(attn, hidden, x);

    const std::string mlp = layer + ".mlp";
    x = network.layerNorm(layer + ".post_attention_layernorm", isParallel ? hidden : attended,
                          epsilon);
    x = network.linear(mlp + ".dense_h_to_4h", x, inner);
    x = network.activation(mlp + ".act", x, "hidden_act");
    x = network.linear(mlp + ".dense_4h_to_h", x, width);
    hidden =
        network.add(mlp, attended, network.dropout(layer + ".post_mlp_dropout", x, hiddenRate));
  }
  const std::string norm = task.base + "final_layer_norm";
  hidden = network.layerNorm(norm, network.wanted(norm, hidden), epsilon);
  addDecoderHead(network, vocabulary, hidden,
                 {.tokenClassifier = "classifier", .dropoutKeys = {"classifier_dropout"}});
}

}  // namespace partita::hugging_face
