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
void buildMixtral(Network& network);
void buildQwen2Moe(Network& network);
void buildQwen3Moe(Network& network);
void buildOlmoe(Network& network);
void buildGraniteMoe(Network& network);
void buildDeepseekV3(Network& network);
void buildGptOss(Network& network);

struct Family {
  const char* modelType;
  const char* className;   // What the names in `architectures` start with.
  const char* baseModule;  // transformers' base_model_prefix.
  void (*build)(Network&);
  // The module of an encoder's language-model head. Decoders have none here.
  const char* encoderHead = nullptr;
  std::optional<int64_t> defaultEndToken;  // For a config without eos_token_id.
  // If the fields of the model that is built lie in `text_config`, that model's type.
  const char* textModelType = nullptr;
  const char* languageModelEnding = "ForCausalLM";  // Beside the endings that all families have.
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
    {"gemma3", "Gemma3", "model", buildGemma3, nullptr, 1, "gemma3_text",
     "ForConditionalGeneration"},
    {"phi3", "Phi3", "model", buildPhi3, nullptr, 32000},
    {"olmo2", "Olmo2", "model", buildOlmo2, nullptr, 50279},
    {"granite", "Granite", "model", buildGranite, nullptr, 2},
    {"gpt_neox", "GPTNeoX", "gpt_neox", buildGptNeoX, nullptr, 2},
    {"smollm3", "SmolLM3", "model", buildSmolLm3, nullptr, 128001},
    {"mixtral", "Mixtral", "model", buildMixtral, nullptr, 2},
    {"qwen2_moe", "Qwen2Moe", "model", buildQwen2Moe},
    {"qwen3_moe", "Qwen3Moe", "model", buildQwen3Moe},
    {"olmoe", "Olmoe", "model", buildOlmoe, nullptr, 50279},
    {"granitemoe", "GraniteMoe", "model", buildGraniteMoe, nullptr, 2},
    {"deepseek_v3", "DeepseekV3", "model", buildDeepseekV3, nullptr, 1},
    {"gpt_oss", "GptOss", "model", buildGptOss},
};

}  // namespace partita::hugging_face
