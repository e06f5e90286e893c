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

HeadShape readHeads(const Network& network, const DecoderSpec& spec, int64_t hiddenWidth) {
  const Config& config = network.config();
  // A null asks for the value that follows from the other fields, whatever the family's default.
  const auto optional = [&](const std::string& key, std::optional<int64_t> fallback) {
    if (config.isSet(key)) return std::optional(config.integer(key, std::nullopt));
    return config.has(key) ? std::nullopt : fallback;
  };
  const int64_t queries = config.integer("num_attention_heads", spec.defaultHeads);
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
      if (spec.slidingRope && spec.slides(layer) && spec.window == 0) {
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

class Decoder {
 public:
  Decoder(Network& network, const DecoderSpec& spec)
      : network_(network),
        config_(network.config()),
        spec_(spec),
        width_(config_.integer("hidden_size", spec.defaultWidth)),
        epsilon_(config_.real("rms_norm_eps", spec.defaultEpsilon)),
        heads_(readHeads(network, spec, width_)) {}

  void build() {
    const std::string base = spec_.base.value_or(network_.task().base);
    const std::vector<int64_t> windows =
        readWindows(config_, spec_, network_.layerCount("num_hidden_layers", spec_.defaultLayers));
    noteLayers(config_, spec_, windows);
    const auto rotaryOf = [&](const RopeSpec& rope) {
      return Rotary(network_, base + "rotary_emb", heads_.width,
                    config_.integer("max_position_embeddings", spec_.defaultPositions), rope);
    };
    const Rotary full = rotaryOf(spec_.rope);
    const Rotary sliding = spec_.slidingRope ? rotaryOf(*spec_.slidingRope) : full;
    const std::string embedding = base + "embed_tokens";
    const Vocabulary vocabulary(
        network_,
        {embedding, spec_.languageHead, spec_.defaultVocabulary, spec_.isTiedByDefault,
         network_.paddingToken(spec_.head.defaultPadding)},
        width_);
    Value hidden = network_.scale(embedding, vocabulary.embed(), spec_.embeddingScale);

    for (int64_t index = 0; index < std::ssize(windows); ++index) {
      const Rotary& rotary = windows[index] > 0 ? sliding : full;
      hidden = layer(concat(base, "layers.", index), hidden, windows[index],
                     spec_.rotates(index) ? &rotary : nullptr);
    }
    hidden = norm(base + "norm", network_.wanted(base + "norm", hidden));
    addDecoderHead(network_, vocabulary, hidden, spec_.head);
  }

 private:
  Value norm(const std::string& module, Value x) {
    return network_.rmsNorm(module, x, epsilon_, spec_.normScale);
  }

  Value layer(const std::string& name, Value hidden, int64_t window, const Rotary* rotary) {
    const bool normsBefore = spec_.normPlace != NormPlace::After;
    const bool normsAfter = spec_.normPlace != NormPlace::Before;
    const auto addToHidden = [&](const std::string& module, const char* dropout, Value x) {
      x = network_.dropout(name + dropout, x, spec_.residualDropout);
      return network_.add(module, hidden, network_.scale(module, x, spec_.residualScale));
    };
    Value x = normsBefore ? norm(name + ".input_layernorm", hidden) : hidden;
    x = attention(name + ".self_attn", x, window, rotary);
    if (normsAfter) x = norm(name + ".post_attention_layernorm", x);
    hidden = addToHidden(name + ".self_attn", ".resid_attn_dropout", x);

    const char* before = normsAfter ? ".pre_feedforward_layernorm" : ".post_attention_layernorm";
    x = gatedMlp(name + ".mlp", normsBefore ? norm(name + before, hidden) : hidden);
    if (normsAfter) x = norm(name + ".post_feedforward_layernorm", x);
    return addToHidden(name + ".mlp", ".resid_mlp_dropout", x);
  }

  Value attention(const std::string& attn, Value x, int64_t window, const Rotary* rotary) {
    const LinearSpec linear{.hasBias = spec_.hasQkvBias};
    Value packed;
    if (spec_.packsProjections) {
      const int64_t count = heads_.queries + 2 * heads_.keys;
      packed = network_.linear(attn + ".qkv_proj", x, count * heads_.width, linear);
    }
    // `first` counts the heads before these in a packed projection.
    const auto projected = [&](const std::string& stem, int64_t first, int64_t count) {
      const int64_t width = count * heads_.width;
      return packed ? network_.in(stem + "_proj").slice(packed, -1, first * heads_.width, width)
                    : network_.linear(stem + "_proj", x, width, linear);
    };
    const auto rotated = [&](const std::string& stem, int64_t first, int64_t count) {
      Value heads = projected(stem, first, count);
      if (spec_.headNorm == HeadNorm::AllHeads) heads = norm(stem + "_norm", heads);
      heads = network_.splitHeads(stem + "_proj", heads, count);
      if (spec_.headNorm == HeadNorm::EachHead) heads = norm(stem + "_norm", heads);
      return rotary ? rotary->apply(stem + "_rotary", heads) : heads;
    };
    const Value query = rotated(attn + ".q", 0, heads_.queries);
    const Value key = rotated(attn + ".k", heads_.queries, heads_.keys);
    const Value value = network_.splitHeads(
        attn + ".v_proj", projected(attn + ".v", heads_.queries + heads_.keys, heads_.keys),
        heads_.keys);
    x = network_.attention(attn, query, key, value,
                           {.scale = spec_.attentionScale.value_or(1 / std::sqrt(heads_.width)),
                            .causal = true,
                            .window = window,
                            .dropout = network_.dropoutRate({"attention_dropout"}, 0),
                            .softCap = spec_.attentionCap});
    return network_.linear(attn + ".o_proj", x, width_, {.hasBias = spec_.hasOutputBias});
  }

  Value gatedMlp(const std::string& mlp, Value x) {
    const int64_t inner = config_.integer("intermediate_size", spec_.defaultIntermediate);
    const LinearSpec linear{.hasBias = spec_.hasMlpBias};
    Value packed;
    if (spec_.packsProjections)
      packed = network_.linear(mlp + ".gate_up_proj", x, 2 * inner, linear);
    const auto projected = [&](const std::string& module, int64_t start) {
      return packed ? network_.in(module).slice(packed, -1, start, inner)
                    : network_.linear(module, x, inner, linear);
    };
    const Value gate = network_.activation(mlp + ".act_fn", projected(mlp + ".gate_proj", 0),
                                           spec_.activationKey, spec_.defaultActivation);
    const Value up = projected(mlp + ".up_proj", inner);
    const Value gated = network_.in(mlp).elementwise(ir::Function::Mul, {gate, up});
    return network_.linear(mlp + ".down_proj", gated, width_, linear);
  }

  Network& network_;
  const Config& config_;
  const DecoderSpec& spec_;
  int64_t width_;
  double epsilon_;
  HeadShape heads_;
};

}  // namespace

void buildDecoder(Network& network, const DecoderSpec& spec) { Decoder(network, spec).build(); }

int64_t slidingWindow(const Config& config, int64_t fallback) {
  const bool isNull = config.has("sliding_window") && !config.isSet("sliding_window");
  return isNull ? 0 : config.integer("sliding_window", fallback);
}

void refuseWindow(Network& network) {
  const int64_t window = slidingWindow(network.config(), 0);
  if (window == 0 || network.keepsWithin(window)) return;
  network.config().refuseField("sliding_window",
                               ", but this model_type has no window\n  remove it, or name a "
                               "model_type that has one, such as \"mistral\" for \"llama\"");
}

}  // namespace partita::hugging_face
