#pragma once

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

void buildGpt2(Network& network);
void buildBert(Network& network);
void buildRoberta(Network& network);
void buildLlama(Network& network);
void buildMistral(Network& network);
void buildQwen2(Network& network);
void buildQwen3(Network& network);
void buildGemma2(Network& network);
void buildGemma3Text(Network& network);
void buildGemma3(Network& network);
void buildPhi3(Network& network);
void buildOlmo2(Network& network);
void buildGranite(Network& network);
void buildGptNeoX(Network& network);
void buildSmolLm3(Network& network);

struct Family {
  const char* modelType;
  const char* className;   // What the names in `architectures` start with.
  const char* baseModule;  // transformers' base_model_prefix.
  void (*build)(Network&);
  // The module of an encoder's language-model head. Decoders have none here.
  const char* encoderHead = nullptr;
  std::optional<int64_t> defaultEndToken;  // For a config without eos_token_id.
  bool hasTextConfig = false;  // The fields of the model that is built lie in `text_config`.
};

inline constexpr Family kFamilies[] = {
    {"gpt2", "GPT2", "transformer", buildGpt2, nullptr, 50256},
    {"bert", "Bert", "bert", buildBert, "cls"},
    {"roberta", "Roberta", "roberta", buildRoberta, "lm_head"},
    {"xlm-roberta", "XLMRoberta", "roberta", buildRoberta, "lm_head"},
    {"llama", "Llama", "model", buildLlama, nullptr, 2},
    {"mistral", "Mistral", "model", buildMistral, nullptr, 2},
    {"qwen2", "Qwen2", "model", buildQwen2},
    {"qwen3", "Qwen3", "model", buildQwen3},
    {"gemma2", "Gemma2", "model", buildGemma2, nullptr, 1},
    {"gemma3_text", "Gemma3Text", "model", buildGemma3Text, nullptr, 1},
    {"gemma3", "Gemma3", "model", buildGemma3, nullptr, 1, true},
    {"phi3", "Phi3", "model", buildPhi3, nullptr, 32000},
    {"olmo2", "Olmo2", "model", buildOlmo2, nullptr, 50279},
    {"granite", "Granite", "model", buildGranite, nullptr, 2},
    {"gpt_neox", "GPTNeoX", "gpt_neox", buildGptNeoX, nullptr, 2},
    {"smollm3", "SmolLM3", "model", buildSmolLm3, nullptr, 128001},
};

}  // namespace partita::hugging_face
