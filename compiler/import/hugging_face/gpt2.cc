#include <cmath>

#include "base/support/error.h"
#include "compiler/import/hugging_face/families.h"
#include "compiler/import/hugging_face/heads.h"

namespace partita::hugging_face {

void buildGpt2(Network& network) {
  const Config& config = network.config();
  const Task& task = network.task();
  // The names that other families use override GPT-2's own.
  const auto keyFor = [&](const char* own, const char* common) {
    return std::string(config.has(common) ? common : own);
  };
  const std::string headsKey = keyFor("n_head", "num_attention_heads");
  const std::string positionsKey = keyFor("n_positions", "max_position_embeddings");
  const int64_t width = config.integer(keyFor("n_embd", "hidden_size"));
  const int64_t layers = network.layerCount(keyFor("n_layer", "num_hidden_layers"));
  const int64_t heads = config.integer(headsKey);
  const int64_t headWidth = network.headWidth(width, heads, headsKey);
  const int64_t inner = config.isSet("n_inner") ? config.integer("n_inner") : 4 * width;
  const int64_t positions = config.integer(positionsKey);
  const double epsilon = config.real("layer_norm_epsilon");
  const double scale = config.flag("scale_attn_weights") ? 1 / std::sqrt(headWidth) : 1;
  const bool scalesByLayer = config.flag("scale_attn_by_inverse_layer_idx");
  const double attentionRate = network.dropoutRate({"attn_pdrop"}, 0.1);
  const double residualRate = network.dropoutRate({"resid_pdrop"}, 0.1);
  network.limitSequence(positions, positionsKey);

  const LinearSpec conv{.isTransposed = true};
  const LinearSpec residualConv{.isTransposed = true, .deviationScale = 1 / std::sqrt(2 * layers)};

  const Vocabulary vocabulary(network, {task.base + "wte", "lm_head"}, width);
  const Value words = vocabulary.embed();
  const std::string wpe = task.base + "wpe";
  const Value places = network.embedding(wpe, positions, width, network.positions(wpe));
  Value hidden = network.add(wpe, words, places);
  hidden = network.dropout(task.base + "drop", hidden, network.dropoutRate({"embd_pdrop"}, 0.1));

  for (int64_t index = 0; index < layers; ++index) {
    const std::string layer = concat(task.base, "h.", index);
    const std::string attn = layer + ".attn";
    Value x = network.layerNorm(layer + ".ln_1", hidden, epsilon);
    x = network.linear(attn + ".c_attn", x, 3 * width, conv);
    x = network.in(attn).reshape(x, {task.batch, task.seq, 3, heads, headWidth});
    const Value query = network.pick(attn, x, 2, 0);
    const Value key = network.pick(attn, x, 2, 1);
    const Value value = network.pick(attn, x, 2, 2);
    const double layerScale = scalesByLayer ? scale / static_cast<double>(index + 1) : scale;
    x = network.attention(attn, query, key, value,
                          {.scale = layerScale, .causal = true, .dropout = attentionRate});
    x = network.linear(attn + ".c_proj", x, width, residualConv);
    hidden = network.add(attn, hidden, network.dropout(attn + ".resid_dropout", x, residualRate));

    const std::string mlp = layer + ".mlp";
    x = network.layerNorm(layer + ".ln_2", hidden, epsilon);
    x = network.linear(mlp + ".c_fc", x, inner, conv);
    x = network.activation(mlp + ".act", x, "activation_function");
    x = network.linear(mlp + ".c_proj", x, width, residualConv);
    hidden = network.add(mlp, hidden, network.dropout(mlp + ".dropout", x, residualRate));
  }
  const std::string norm = task.base + "ln_f";
  hidden = network.layerNorm(norm, network.wanted(norm, hidden), epsilon);
  addDecoderHead(network, vocabulary, hidden, {.tokenClassifier = "classifier"});
}

}  // namespace partita::hugging_face
