#include "compiler/import/hugging_face/latent_attention.h"

#include <cmath>

#include "base/support/error.h"
#include "compiler/import/hugging_face/rotary.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {
namespace {

// transformers gives the two inner norms this one, whatever rms_norm_eps is.
constexpr double kInnerEpsilon = 1e-6;

std::optional<int64_t> queryRankOf(const Config& config) {
  if (!config.isSet("q_lora_rank")) return std::nullopt;
  return config.integer("q_lora_rank");
}

// A query or a key is a plain part and then a rotated one. kv_b_proj makes each head's plain key
// and value from the latent vector, and all heads share one rotated key.
class LatentAttention {
 public:
  explicit LatentAttention(Network& network)
      : network_(network),
        config_(network.config()),
        heads_(config_.integer("num_attention_heads")),
        queryRank_(queryRankOf(config_)),
        rank_(config_.integer("kv_lora_rank")),
        plainWidth_(config_.integer("qk_nope_head_dim")),
        rotatedWidth_(config_.integer("qk_rope_head_dim")),
        valueWidth_(config_.integer("v_head_dim")),
        outer_{.hasBias = config_.flag("attention_bias")},
        rotary_(makeRotary()),
        spec_{.scale = rotary_.scoreScale() / std::sqrt(plainWidth_ + rotatedWidth_),
              .causal = true,
              .dropout = network.dropoutRate({"attention_dropout"}, 0)} {
    const std::string keyHeads = "num_key_value_heads";
    if (config_.isSet(keyHeads) && heads_ / config_.integer(keyHeads, std::nullopt) > 1) {
      config_.refuseField(keyHeads,
                          concat(", but latent attention makes keys for all ", heads_, " heads"));
    }
  }

  Value operator()(const std::string& attn, Value x) const {
    const Value query = queryOf(attn, x);
    const std::string down = attn + ".kv_a_proj_with_mqa";
    const Value compressed = network_.linear(down, x, rank_ + rotatedWidth_, outer_);
    const Value sharedKey = network_.in(down).slice(compressed, -1, rank_, rotatedWidth_);
    const Parts parts{
        .plainQuery = network_.in(attn + ".q_pass").slice(query, -1, 0, plainWidth_),
        .rotatedQuery = rotary_.apply(
            attn + ".q_rotary",
            network_.in(attn + ".q_rotary").slice(query, -1, plainWidth_, rotatedWidth_)),
        .latent = norm(attn + ".kv_a_layernorm", network_.in(down).slice(compressed, -1, 0, rank_)),
        .rotatedKey = rotary_.apply(attn + ".k_rotary", network_.splitHeads(down, sharedKey, 1))};
    const Value mixed =
        network_.ragged() ? attendToLatents(attn, parts) : expandAndAttend(attn, parts);
    return network_.linear(attn + ".o_proj", mixed, widthOf(x), outer_);
  }

 private:
  struct Parts {
    Value plainQuery, rotatedQuery;  // [batch, seq, heads, width]
    Value latent;                    // [batch, seq, rank]
    Value rotatedKey;                // [batch, seq, 1, width]
  };

  Rotary makeRotary() const {
    if (rotatedWidth_ % 2 != 0) config_.refuseField("qk_rope_head_dim", "; it must be even");
    if (config_.integer("head_dim", rotatedWidth_) != rotatedWidth_) {
      config_.refuseField("head_dim", concat(", but qk_rope_head_dim is ", rotatedWidth_,
                                             "; for this model_type they are the same thing"));
    }
    return {network_,
            network_.task().base + "rotary_emb",
            rotatedWidth_,
            config_.integer("max_position_embeddings"),
            {.isInterleaved = config_.flag("rope_interleave")}};
  }

  Value norm(const std::string& module, Value x) const {
    return network_.rmsNorm(module, x, kInnerEpsilon, NormScale::Weight);
  }

  Value queryOf(const std::string& attn, Value x) const {
    if (queryRank_) {
      x = norm(attn + ".q_a_layernorm",
               network_.linear(attn + ".q_a_proj", x, *queryRank_, outer_));
    }
    const std::string module = attn + (queryRank_ ? ".q_b_proj" : ".q_proj");
    x = network_.linear(module, x, heads_ * (plainWidth_ + rotatedWidth_), {.hasBias = false});
    return network_.splitHeads(module, x, heads_);
  }

  Value expandAndAttend(const std::string& attn, const Parts& parts) const {
    const std::string up = attn + ".kv_b_proj";
    const Value expanded = network_.splitHeads(
        up,
        network_.linear(up, parts.latent, heads_ * (plainWidth_ + valueWidth_), {.hasBias = false}),
        heads_);
    ir::Builder& builder = network_.in(attn);
    const Value query = builder.concatenate({parts.plainQuery, parts.rotatedQuery}, -1);
    const Value key =
        builder.concatenate({builder.slice(expanded, -1, 0, plainWidth_),
                             builder.broadcast(parts.rotatedKey, ir::shapeOf(parts.rotatedQuery))},
                            -1);
    const Value value = builder.slice(expanded, -1, plainWidth_, valueWidth_);
    return network_.attention(attn, query, key, value, spec_);
  }

  // q . (W_k c) = (W_k^T q) . c, and the sum of p (W_v c) is W_v times that of p c. So all heads
  // attend to one row, of c and the rotated key, as both their key and their value.
  Value attendToLatents(const std::string& attn, const Parts& parts) const {
    const std::string up = attn + ".kv_b_proj";
    network_.refuseStoredBias(up);
    const Value stored = network_.table(up, heads_ * (plainWidth_ + valueWidth_), rank_);
    const Value weight =
        network_.in(up).reshape(stored, {heads_, plainWidth_ + valueWidth_, rank_});
    const auto times = [&](const char* part, const char* equation, Value x, int64_t first,
                           int64_t count) {
      ir::Builder& builder = network_.in(up + part);
      return ir::Builder::name(builder.dot(equation, x, builder.slice(weight, 1, first, count)),
                               up + part);
    };
    const Value absorbed = times(".keys", "bihd,hdr->bihr", parts.plainQuery, 0, plainWidth_);
    const Value latent = network_.splitHeads(attn, parts.latent, 1);
    const Value row = network_.in(attn).concatenate({latent, parts.rotatedKey}, -1);
    const Value query = network_.in(attn).concatenate({absorbed, parts.rotatedQuery}, -1);
    const Value rows =
        network_.splitHeads(attn, network_.attention(attn, query, row, row, spec_), heads_);
    const Value mixed =
        times(".values", "bihr,her->bihe", network_.in(attn).slice(rows, -1, 0, rank_), plainWidth_,
              valueWidth_);
    const Task& task = network_.task();
    return network_.in(attn).reshape(mixed, {task.batch, task.seq, heads_ * valueWidth_});
  }

  Network& network_;
  const Config& config_;
  int64_t heads_;
  std::optional<int64_t> queryRank_;
  int64_t rank_, plainWidth_, rotatedWidth_, valueWidth_;
  LinearSpec outer_;  // Of the projections from and to the hidden state, but q_proj.
  Rotary rotary_;
  SelfAttentionSpec spec_;
};

}  // namespace

std::function<Value(const std::string& module, Value x)> latentAttention(Network& network) {
  return LatentAttention(network);
}

}  // namespace partita::hugging_face
