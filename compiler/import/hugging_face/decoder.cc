#include "compiler/import/hugging_face/decoder.h"

#include <cmath>

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/heads.h"
#include "compiler/import/hugging_face/rotary.h"

namespace partita::hugging_face {
namespace {

struct HeadShape {
  int64_t queries;
  int64_t keys;
  int64_t width;
};

HeadShape readHeads(const Network& network, const DecoderSpec& spec, int64_t hiddenWidth) {
  const Config& config = network.config();
  // A null asks for the value that follows from the other fields, whatever the family's default.
  const auto optional = [&](const std::string& key, std::optional<int64_t> fallback) {
    if (config.isSet(key)) return std::optional(config.integer(key, std::nullopt));
    return config.has(key) ? std::nullopt : fallback;
  };
  const int64_t queries = config.integer("num_attention_heads", 32);
  const int64_t keys = optional("num_key_value_heads", spec.defaultKeyHeads).value_or(queries);
  if (queries % keys != 0) {
    config.refuseField("num_key_value_heads",
                       concat("; ", keys, " heads of keys do not divide ", queries, " of queries"));
  }
  const std::optional<int64_t> width = optional("head_dim", spec.defaultHeadWidth);
  return {queries, keys,
          width ? *width : network.headWidth(hiddenWidth, queries, "num_attention_heads")};
}

// Each layer's window, or 0.
std::vector<int64_t> readWindows(const Config& config, const DecoderSpec& spec, int64_t layers) {
  std::vector<int64_t> windows;
  if (!config.isSet("layer_types")) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      windows.push_back(layer >= spec.firstSlidingLayer ? spec.window : 0);
    }
    return windows;
  }
  for (const std::string& type : config.texts("layer_types")) {
    const bool slides = type == "sliding_attention";
    if (!slides && type != "full_attention") {
      config.refuseField("layer_types", concat("; ", printable(type), " is not supported, only ",
                                               "full_attention and sliding_attention"));
    }
    if (slides && spec.window == 0) {
      config.refuseField("layer_types", ", but this config turns on no sliding_window");
    }
    windows.push_back(slides ? spec.window : 0);
  }
  if (std::ssize(windows) != layers) {
    config.refuseField("layer_types", concat("; it must list ", layers, " layers"));
  }
  return windows;
}

Value gatedMlp(Network& network, const std::string& mlp, Value x, const DecoderSpec& spec) {
  const int64_t inner = network.config().integer("intermediate_size", spec.defaultIntermediate);
  const LinearSpec linear{.hasBias = spec.hasMlpBias};
  Value gate = network.linear(mlp + ".gate_proj", x, inner, linear);
  gate = network.activation(mlp + ".act_fn", gate, "hidden_act", "silu");
  const Value up = network.linear(mlp + ".up_proj", x, inner, linear);
  const Value gated = network.in(mlp).elementwise(ir::Function::Mul, {gate, up});
  return network.linear(mlp + ".down_proj", gated, widthOf(x), linear);
}

}  // namespace

void buildDecoder(Network& network, const DecoderSpec& spec) {
  const Config& config = network.config();
  const std::string& base = network.task().base;
  const int64_t width = config.integer("hidden_size", 4096);
  const double epsilon = config.real("rms_norm_eps", 1e-6);
  const HeadShape heads = readHeads(network, spec, width);
  const std::vector<int64_t> windows =
      readWindows(config, spec, network.layerCount("num_hidden_layers", 32));

  const Rotary rotary(network, base + "rotary_emb", heads.width,
                      config.integer("max_position_embeddings", spec.defaultPositions));
  const Vocabulary vocabulary(network,
                              {base + "embed_tokens", "lm_head", spec.defaultVocabulary, false,
                               network.paddingToken(std::nullopt)},
                              width);
  Value hidden = vocabulary.embed();

  for (size_t index = 0; index < windows.size(); ++index) {
    const std::string layer = concat(base, "layers.", index);
    const std::string attn = layer + ".self_attn";
    Value x = network.rmsNorm(layer + ".input_layernorm", hidden, epsilon);
    const auto projected = [&](const std::string& module, int64_t count) {
      return network.splitHeads(
          module, network.linear(module, x, count * heads.width, {.hasBias = spec.hasQkvBias}),
          count);
    };
    const auto rotated = [&](const std::string& stem, int64_t count) {
      Value split = projected(stem + "_proj", count);
      if (spec.normalizesHeads) split = network.rmsNorm(stem + "_norm", split, epsilon);
      return rotary.apply(stem + "_rotary", split);
    };
    const Value query = rotated(attn + ".q", heads.queries);
    const Value key = rotated(attn + ".k", heads.keys);
    const Value value = projected(attn + ".v_proj", heads.keys);
    x = network.attention(attn, query, key, value,
                          {.scale = 1 / std::sqrt(heads.width),
                           .causal = true,
                           .window = windows[index],
                           .dropout = network.dropoutRate({"attention_dropout"}, 0)});
    x = network.linear(attn + ".o_proj", x, width, {.hasBias = spec.hasOutputBias});
    hidden = network.add(attn, hidden, x);

    x = network.rmsNorm(layer + ".post_attention_layernorm", hidden, epsilon);
    hidden = network.add(layer + ".mlp", hidden, gatedMlp(network, layer + ".mlp", x, spec));
  }
  hidden = network.rmsNorm(base + "norm", network.wanted(base + "norm", hidden), epsilon);
  addDecoderHead(network, vocabulary, hidden, "score");
}

}  // namespace partita::hugging_face
