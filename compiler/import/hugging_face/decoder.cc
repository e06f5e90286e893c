#include "compiler/import/hugging_face/decoder.h"

#include <cmath>

#include "base/checkpoints/config.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::hugging_face {
namespace {

struct HeadShape {
  int64_t queries;
  int64_t keys;
  int64_t width;
};

HeadShape readHeads(const Network& network, int64_t hiddenWidth) {
  const Config& config = network.config();
  const int64_t queries = config.integer("num_attention_heads");
  // A null asks for the value that follows from the other fields, whatever the family's default.
  const int64_t keys =
      config.isSet("num_key_value_heads") ? config.integer("num_key_value_heads") : queries;
  if (queries % keys != 0) {
    config.refuseField("num_key_value_heads",
                       concat("; ", keys, " heads of keys do not divide ", queries, " of queries"));
  }
  return {queries, keys,
          config.isSet("head_dim")
              ? config.integer("head_dim")
              : network.headWidth(hiddenWidth, queries, "num_attention_heads")};
}

// Each layer's window, or 0.
std::vector<int64_t> readWindows(const Config& config, const DecoderSpec& spec, int64_t layers) {
  std::vector<int64_t> windows;
  if (!config.isSet("layer_types")) {
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (spec.needsWindow && spec.slides(layer) && spec.window == 0) {
        config.refuseField("sliding_window", concat(", but layer ", layer, " slides"));
      }
      windows.push_back(spec.slides(layer) ? spec.window : 0);
    }
    return windows;
  }
  for (const std::string& type : config.texts("layer_types")) {
    const bool slides = type == kSlidingAttention;
    if (!slides && type != kFullAttention) {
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

void noteLayers(const Config& config, const DecoderSpec& spec,
                const std::vector<int64_t>& windows) {
  std::vector<int64_t> sliding, still;
  for (int64_t layer = 0; layer < std::ssize(windows); ++layer) {
    if (windows[layer] > 0) sliding.push_back(layer);
    if (!spec.rotates(layer)) still.push_back(layer);
  }
  config.noteLayers(kSlidingLayersField, sliding);
  config.noteLayers(kUnrotatedLayersField, still);
}

Value rmsNorm(Network& network, const DecoderSpec& spec, const std::string& module, Value x) {
  return network.rmsNorm(module, x, network.config().real("rms_norm_eps"), spec.normScale);
}

// Llama's: rotary and grouped.
class Attention {
 public:
  Attention(Network& network, const DecoderSpec& spec, const std::string& base, int64_t width)
      : network_(network),
        spec_(spec),
        heads_(readHeads(network, width)),
        full_(rotaryOf(base, spec.rope)),
        sliding_(spec.slidingRope ? rotaryOf(base, *spec.slidingRope) : full_) {}

  Value build(const std::string& attn, Value x, int64_t window, bool rotates) const {
    const LinearSpec linear{.hasBias = spec_.hasQkvBias};
    Value packed;
    if (spec_.packsQkv) {
      const int64_t count = heads_.queries + 2 * heads_.keys;
      packed = network_.linear(attn + ".qkv_proj", x, count * heads_.width, linear);
    }
    // `first` counts the heads before these in a packed projection.
    const auto headsOf = [&](const std::string& stem, int64_t first, int64_t count, HeadNorm norm) {
      const std::string projection = stem + "_proj";
      const int64_t width = count * heads_.width;
      Value heads = packed ? network_.in(projection).slice(packed, -1, first * heads_.width, width)
                           : network_.linear(projection, x, width, linear);
      if (norm == HeadNorm::AllHeads) heads = rmsNorm(network_, spec_, stem + "_norm", heads);
      if (const auto limit = spec_.qkvLimit)
        heads = network_.clamp(projection, heads, -*limit, *limit);
      heads = network_.splitHeads(projection, heads, count);
      return norm == HeadNorm::EachHead ? rmsNorm(network_, spec_, stem + "_norm", heads) : heads;
    };
    const auto rotated = [&](const std::string& stem, int64_t first, int64_t count) {
      const Value heads = headsOf(stem, first, count, spec_.headNorm);
      return rotates ? (window > 0 ? sliding_ : full_).apply(stem + "_rotary", heads) : heads;
    };
    const Value query = rotated(attn + ".q", 0, heads_.queries);
    const Value key = rotated(attn + ".k", heads_.queries, heads_.keys);
    const Value value =
        headsOf(attn + ".v", heads_.queries + heads_.keys, heads_.keys, HeadNorm::None);
    const Value mixed = network_.attention(
        attn, query, key, value,
        {.scale = spec_.attentionScale.value_or(1 / std::sqrt(heads_.width)),
         .causal = true,
         .window = window,
         .dropout = network_.dropoutRate({"attention_dropout"}, 0),
         .softCap = spec_.attentionCap,
         .sinks = spec_.hasSinks ? network_.weight(attn + ".sinks", {heads_.queries}) : Value()});
    return network_.linear(attn + ".o_proj", mixed, widthOf(x), {.hasBias = spec_.hasOutputBias});
  }

 private:
  Rotary rotaryOf(const std::string& base, const RopeSpec& rope) const {
    return {network_, base + "rotary_emb", heads_.width,
            network_.config().integer("max_position_embeddings"), rope};
  }

  Network& network_;
  const DecoderSpec& spec_;
  HeadShape heads_;
  Rotary full_, sliding_;
};

Value addLayer(Network& network, const DecoderSpec& spec, const std::string& name, Value hidden,
               const Sublayer& attention, const Sublayer& mlp) {
  const bool normsBefore = spec.normPlace != NormPlace::After;
  const bool normsAfter = spec.normPlace != NormPlace::Before;
  const auto norm = [&](const char* module, Value x) {
    return rmsNorm(network, spec, name + module, x);
  };
  const auto addToHidden = [&](const std::string& module, const char* dropout, Value x) {
    x = network.dropout(name + dropout, x, spec.residualDropout);
    return network.add(module, hidden, network.scale(module, x, spec.residualScale));
  };
  Value x = attention(name + ".self_attn", normsBefore ? norm(".input_layernorm", hidden) : hidden);
  if (normsAfter) x = norm(".post_attention_layernorm", x);
  hidden = addToHidden(name + ".self_attn", ".resid_attn_dropout", x);

  const std::string module = name + "." + spec.mlpModule;
  const char* before = normsAfter ? ".pre_feedforward_layernorm" : ".post_attention_layernorm";
  x = mlp(module, normsBefore ? norm(before, hidden) : hidden);
  if (normsAfter) x = norm(".post_feedforward_layernorm", x);
  return addToHidden(module, ".resid_mlp_dropout", x);
}

}  // namespace

void buildDecoder(Network& network, const DecoderSpec& spec) {
  const Config& config = network.config();
  const std::string base = spec.base.value_or(network.task().base);
  const int64_t width = config.integer("hidden_size");
  const std::vector<int64_t> windows =
      readWindows(config, spec, network.layerCount("num_hidden_layers"));
  noteLayers(config, spec, windows);
  std::optional<Attention> usual;
  if (!spec.attention) usual.emplace(network, spec, base, width);
  const Sublayer denseMlp = [&](const std::string& module, Value x) {
    return gatedMlp(network, module, x, config.integer("intermediate_size"), spec.mlp);
  };

  const std::string embedding = base + "embed_tokens";
  const Vocabulary vocabulary(network, {embedding, spec.languageHead, network.paddingToken()},
                              width);
  Value hidden = network.scale(embedding, vocabulary.embed(), spec.embeddingScale);
  for (int64_t index = 0; index < std::ssize(windows); ++index) {
    const Sublayer attention = [&](const std::string& module, Value x) {
      return usual ? usual->build(module, x, windows[index], spec.rotates(index))
                   : spec.attention(module, x);
    };
    hidden = addLayer(network, spec, concat(base, "layers.", index), hidden, attention,
                      spec.expertLayer && spec.hasExperts(index) ? spec.expertLayer : denseMlp);
  }
  hidden = rmsNorm(network, spec, base + "norm", network.wanted(base + "norm", hidden));
  addDecoderHead(network, vocabulary, hidden, spec.head);
}

DecoderSpec alternatingWindows(const Config& config) {
  const bool hasBias = config.flag("attention_bias");
  return {.hasQkvBias = hasBias,
          .hasOutputBias = hasBias,
          .window = slidingWindow(config),
          .needsWindow = true,
          .slides = [](int64_t layer) { return layer % 2 == 0; }};
}

int64_t slidingWindow(const Config& config) {
  return config.isSet("sliding_window") ? config.integer("sliding_window") : 0;
}

int64_t windowOfAllLayers(const Config& config) {
  const int64_t window = slidingWindow(config);
  if (window > 0 && llvm::is_contained(config.texts("layer_types"), kFullAttention)) {
    config.refuseField("layer_types",
                       ", but in this model_type every layer has the sliding_window");
  }
  return window;
}

void refuseWindow(Network& network) {
  const int64_t window = slidingWindow(network.config());
  if (window == 0 || network.keepsWithin(window)) return;
  network.config().refuseField("sliding_window",
                               ", but this model_type has no window\n  remove it, or name a "
                               "model_type that has one, such as \"mistral\" for \"llama\"");
}

}  // namespace partita::hugging_face
