// The fields of a generation config: followed as transformers does, or refused by name.

#include "compiler/import/hugging_face/generation_config.h"
#include "tests/compiler/import/hugging_face/model_folder.h"
#include "tests/runtime/serve/answers.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

DecodingRules rulesOf(const std::filesystem::path& folder) {
  const auto config = hugging_face::Config::read(folder / "config.json");
  return hugging_face::readGenerationConfig(folder, config, std::nullopt,
                                            config.integer("vocab_size", std::nullopt))
      .rules;
}

class Decoding : public CommandTest {
 protected:
  void compile(const Words& options) const {
    for (const std::string name : {"config.json", "model.safetensors"}) {
      write("model/" + name, readFile(inCases("llama/hf/" + name)));
    }
    write("model/generation_config.json", cases_.at(1).at("config").dump());
    succeed(Words{"compile", "model", "-o", "out", "--generate", "--max-batch-tokens", "8",
                  "--max-sequences", "3", "--max-context", "48", "--kv-cache-tokens", "64",
                  "--devices", "2", "--tensor-parallel", "2"} +
            options);
  }

  // The requests of the two cases share steps; those of the second have `keys`.
  void expectTokens(const Json& first, const Json& second, const Json& keys) const {
    const Json& prompts = fixture_.at("prompts");
    std::string requests;
    for (size_t at = 0; at < prompts.size(); ++at) {
      requests += requestLine(at, prompts[at], fixture_.at("max_new_tokens"));
      requests +=
          requestLine(at + prompts.size(), prompts[at], fixture_.at("max_new_tokens"), keys);
    }
    write("requests", requests);
    const Outcome outcome =
        Process(at("."), {"out/program", "generate", "--requests", "requests"}).wait();
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    std::map<Json, Json> answers = answersIn(outcome.out);
    for (size_t at = 0; at < prompts.size(); ++at) {
      EXPECT_EQ(answers[at]["output_ids"], first.at("outputs")[at]) << first.at("config");
      EXPECT_EQ(answers[at + prompts.size()]["output_ids"], second.at("outputs")[at]) << keys;
    }
  }

  // It spares a compilation.
  void replaceRules(const Json& config) const {
    write("model/generation_config.json", config.dump());
    write(std::string("out/") + kDecodingRulesName, toJson(rulesOf(at("model"))));
  }

  const Json fixture_ =
      Json::parse(readFile(inSource("tests/end_to_end/generation/decoding.json")));
  // The first has only the stop token, and the next two a penalty.
  const Json& cases_ = fixture_.at("cases");
};

TEST_F(Decoding, EachRuleGivesTheTokensOfTransformersUnderASplitVocabulary) {
  compile({"--target", "cpu"});
  expectTokens(cases_[1], cases_[0], {{"repetition_penalty", 1}});
  replaceRules(cases_[0].at("config"));
  expectTokens(cases_[0], cases_[2], {{"repetition_penalty", 0.6}});
  for (size_t at = 3; at < cases_.size(); ++at) {
    replaceRules(cases_[at].at("config"));
    // Sampling from one candidate must find the same token.
    expectTokens(cases_[at], cases_[at], {{at % 2 == 0 ? "top_k" : "min_p", 1}});
  }
}

TEST_F(Decoding, GeneratedCudaAppliesThePenaltyOnTheTwin) {
  if (!hasCudaTarget()) GTEST_SKIP() << "there is no CUDA target";
  compile({"--target", "cuda", "--no-build"});
  const Outcome built =
      Process(at("."), {PARTITA_BINARY_DIR "/tests/runtime/cuda_on_cpu/build_program", "out"})
          .wait();
  ASSERT_EQ(built.status, 0) << built.out << built.err;
  expectTokens(cases_[1], cases_[0], {{"repetition_penalty", 1}});
}

TEST(DecodingRules, ComeFromTheModelsConfigOnlyIfThereIsNoGenerationConfig) {
  const ModelFolder model("llama", {{"repetition_penalty", 1.25}, {"min_length", 3}});
  EXPECT_EQ(rulesOf(model.path()), (DecodingRules{.repetitionPenalty = 1.25, .minLength = 3}));
  model.write("generation_config.json", R"({"min_length": 9, "min_new_tokens": 2})");
  EXPECT_EQ(rulesOf(model.path()), DecodingRules{.minNewTokens = 2});
}

TEST(DecodingRules, NeutralValuesAndFieldsThatChangeNoTokenAreAccepted) {
  const ModelFolder model("llama");
  model.write("generation_config.json", R"({"num_beams": 1, "guidance_scale": null,
    "penalty_alpha": 0.6, "top_k": 0, "length_penalty": 2.0, "typical_p": 1.0, "max_length": 20,
    "stop_strings": [], "sequence_bias": [], "force_words_ids": [],
    "do_sample": true, "bad_words_ids": null, "token_healing": false, "use_cache": true})");
  EXPECT_EQ(rulesOf(model.path()), DecodingRules());
  model.write("generation_config.json", R"({"top_k": 20, "min_p": 0.5, "typical_p": 0.9})");
  EXPECT_EQ(rulesOf(model.path()),
            (DecodingRules{.minP = 0.5, .topK = 20, .unsupportedInSampling = "typical_p"}));
}

TEST(DecodingRules, AFieldThatIsNotFollowedIsRefusedByName) {
  const Json fields = Json::parse(R"({"num_beams": 4, "num_return_sequences": 2,
    "penalty_alpha": 0.6, "guidance_scale": 1.5, "sequence_bias": [[[1], -2.0]],
    "encoder_repetition_penalty": 1.2, "encoder_no_repeat_ngram_size": 2, "stop_strings": ["."],
    "exponential_decay_length_penalty": [4, 1.5], "max_time": 2.0, "dola_layers": "high",
    "force_words_ids": [[1]], "watermarking_config": {}, "token_healing": true,
    "cache_implementation": "quantized", "repetition_penalty": 0, "bad_words_ids": [[11]],
    "forced_eos_token_id": [1, 2], "suppress_tokens": "all", "top_p": 2})");
  ModelFolder model("llama");
  model.options = {.generation = v1::GenerationJob{.maxBatchTokens = 4, .maxSequences = 2}};
  for (const auto& [key, value] : fields.items()) {
    model.write("generation_config.json", Json{{key, value}}.dump());
    model.expectRefusal({"generation_config.json: " + key});
  }
}

}  // namespace
}  // namespace partita::testing
