// A CUDA step that decodes few tokens has kernels of its own. Here the twin runs them.

#include <set>

#include "tests/runtime/serve/answers.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using Tokens = std::vector<int32_t>;

class FusedDecoding : public CommandTest, public ::testing::WithParamInterface<Words> {
 protected:
  std::string run(const Words& words) const {
    const Outcome outcome = Process(at("."), words).wait();
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    return outcome.out;
  }

  std::map<Json, Json> answersTo(const std::string& requests) const {
    write("requests", requests);
    return answersIn(run({"out/program", "generate", "--requests", "requests"}));
  }
};

// The reference is one step of many prompts, which the library and the unfused kernels compute.
TEST_P(FusedDecoding, GivesTheTokensThatPromptsGet) {
  if (!hasCudaTarget()) GTEST_SKIP() << "there is no CUDA target";
  write("model/config.json", R"({"model_type": "llama", "hidden_size": 64, "vocab_size": 96,
    "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 16,
    "num_key_value_heads": 2, "attention_bias": true, "initializer_range": 0.2,
    "rope_theta": 100, "eos_token_id": null})");
  succeed(Words{"compile", "model", "-o", "out", "--generate", "--target", "cuda", "--no-build",
                "--dtype", "f16", "--random-weights", "1", "--max-context", "256",
                "--max-sequences", "40", "--max-batch-tokens", "1024"} +
          GetParam());
  const std::string source = readFile(at("out/step.cu"));
  for (const char* maker :
       {"layernorm_by256{", "mul_by256{", "q_rotary_add_by128{", "k_rotary_add_by128{"}) {
    EXPECT_THAT(source, ::testing::HasSubstr(maker));
  }
  run({PARTITA_BINARY_DIR "/tests/runtime/cuda_on_cpu/build_program", "out"});

  // Steps have four sequences, then two, and then one. The first one's keys are split.
  const std::vector<std::pair<int, int>> lengths = {{130, 4}, {1, 6}, {3, 14}, {2, 20}};
  std::vector<Tokens> prompts;
  std::string requests;
  for (const auto& [given, added] : lengths) {
    Tokens& prompt = prompts.emplace_back(given);
    for (int at = 0; at < given; ++at) prompt[at] = (at * at + 7 * added) % 96;
    requests += requestLine(prompts.size() - 1, prompt, added);
  }
  Tokens decoded;
  std::map<Json, Json> answers = answersTo(std::exchange(requests, {}));
  for (size_t at = 0; at < prompts.size(); ++at) {
    for (const int32_t token : answers[at]["output_ids"]) {
      if (std::ssize(prompts[at]) > lengths[at].first) {
        requests += requestLine(decoded.size(), prompts[at], 1);
        decoded.push_back(token);
      }
      prompts[at].push_back(token);
    }
  }
  ASSERT_EQ(decoded.size(), 40);
  EXPECT_GT(std::set(decoded.begin(), decoded.end()).size(), 10);
  answers = answersTo(requests);
  // The two round in other places, which may break one near tie the other way.
  int differences = 0;
  for (size_t at = 0; at < decoded.size(); ++at) {
    differences += answers[at]["output_ids"] != Json{decoded[at]} ? 1 : 0;
  }
  EXPECT_LE(differences, 1);
}

INSTANTIATE_TEST_SUITE_P(OnTheTwin, FusedDecoding,
                         ::testing::Values(Words{}, Words{"--quantize", "int4"}),
                         [](const auto& each) { return each.param.empty() ? "plain" : "int4"; });

}  // namespace
}  // namespace partita::testing
