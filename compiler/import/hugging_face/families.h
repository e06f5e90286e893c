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

struct Family {
  const char* modelType;
  const char* className;   // What the names in `architectures` start with.
  const char* baseModule;  // transformers' base_model_prefix.
  void (*build)(Network&);
  // The module of an encoder's language-model head. Decoders have none here.
  const char* encoderHead = nullptr;
  std::optional<int64_t> defaultEndToken;  // For a config without eos_token_id.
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
};

}  // namespace partita::hugging_face
