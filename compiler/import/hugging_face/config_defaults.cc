// What transformers' config classes give the fields that a config leaves out.

#include <nlohmann/json.hpp>

#include "compiler/import/hugging_face/config.h"

namespace partita::hugging_face {
namespace {

// By model_type. An entry adds to the one that it is `like`. Rates of dropout are not here, nor are
// fields whose default is false or null.
constexpr const char* kDefaults = R"({
"gpt2": {
  "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024,
  "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": true,
  "tie_word_embeddings": true},
"bert": {
  "vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
  "num_attention_heads": 12, "max_position_embeddings": 512, "type_vocab_size": 2,
  "hidden_act": "gelu", "layer_norm_eps": 1e-12, "pad_token_id": 0,
  "tie_word_embeddings": true},
"roberta": {"like": "bert", "vocab_size": 50265, "pad_token_id": 1},
"xlm-roberta": {"like": "roberta", "vocab_size": 30522},
"gpt_neox": {
  "vocab_size": 50432, "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 44,
  "num_attention_heads": 64, "max_position_embeddings": 2048, "hidden_act": "gelu",
  "layer_norm_eps": 1e-5, "rotary_emb_base": 10000, "rotary_pct": 0.25, "attention_bias": true,
  "use_parallel_residual": true},
"llama": {
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "silu",
  "rms_norm_eps": 1e-6, "rope_theta": 10000},
"mistral": {
  "like": "llama", "intermediate_size": 14336, "num_key_value_heads": 8,
  "max_position_embeddings": 131072, "sliding_window": 4096},
"mixtral": {
  "like": "mistral", "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
  "num_local_experts": 8, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.001},
"qwen2": {
  "like": "llama", "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
  "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
"qwen3": {"like": "qwen2", "head_dim": 128},
"qwen2_moe": {
  "like": "qwen2", "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
  "num_attention_heads": 16, "num_key_value_heads": 16, "qkv_bias": true, "num_experts": 60,
  "num_experts_per_tok": 4, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
  "decoder_sparse_step": 1, "router_aux_loss_coef": 0.001},
"qwen3_moe": {
  "like": "qwen2", "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
  "moe_intermediate_size": 768, "decoder_sparse_step": 1,
  "router_aux_loss_coef": 0.001},
"gemma2": {
  "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
  "max_position_embeddings": 8192, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
  "rope_theta": 10000, "sliding_window": 4096, "query_pre_attn_scalar": 256, "pad_token_id": 0,
  "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true},
"gemma3_text": {
  "like": "gemma2", "vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6,
  "rope_local_base_freq": 10000, "sliding_window_pattern": 6, "attn_logit_softcapping": null,
  "final_logit_softcapping": null},
"phi3": {
  "like": "llama", "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
  "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
  "partial_rotary_factor": 1, "pad_token_id": 32000},
"olmo2": {"like": "llama", "vocab_size": 50304, "rms_norm_eps": 1e-5, "pad_token_id": 1},
"olmoe": {
  "like": "olmo2", "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
  "num_attention_heads": 16, "max_position_embeddings": 4096, "num_experts": 64,
  "num_experts_per_tok": 8, "router_aux_loss_coef": 0.01},
"granite": {
  "like": "llama", "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
  "logits_scaling": 1},
"granitemoe": {
  "like": "granite", "num_local_experts": 8, "num_experts_per_tok": 2,
  "router_aux_loss_coef": 0.001},
"smollm3": {
  "like": "llama", "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
  "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
  "rope_theta": 2e6, "no_rope_layer_interval": 4, "pad_token_id": 128004,
  "tie_word_embeddings": true},
"deepseek_v3": {
  "like": "llama", "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
  "num_hidden_layers": 61, "num_attention_heads": 128, "num_key_value_heads": 128,
  "max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": true,
  "first_k_dense_replace": 3, "n_routed_experts": 256, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
  "norm_topk_prob": true, "routed_scaling_factor": 2.5},
"gpt_oss": {
  "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
  "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64,
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 150000,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                      "original_max_position_embeddings": 4096},
  "sliding_window": 128, "attention_bias": true, "num_local_experts": 128, "num_experts_per_tok": 4,
  "swiglu_alpha": 1.702, "swiglu_limit": 7, "router_aux_loss_coef": 0.001}
})";

}  // namespace

Config Config::withDefaultsOf(const std::string& modelType) const {
  nlohmann::json config = *object_;
  const nlohmann::json table = nlohmann::json::parse(kDefaults);
  for (auto entry = table.find(modelType); entry != table.end();
       entry = table.find(entry->value("like", ""))) {
    for (const auto& [key, value] : entry->items()) {
      const bool isMissing = !config.contains(key) || (value.is_object() && config[key].is_null());
      if (!isMissing || key == "like") continue;
      config[key] = value;
      // What is read from a section is not recorded.
      if (used_ && value.is_object()) used_->emplace(key, value);
    }
  }
  return {file_, path_, std::make_shared<const nlohmann::json>(std::move(config)), used_};
}

}  // namespace partita::hugging_face
