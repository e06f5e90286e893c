// `partita plan` and `partita compile` with --generate.

#include <nlohmann/json.hpp>
#include <regex>

#include "base/program/manifest.h"
#include "base/support/error.h"
#include "strategy/formats/strategy_file.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

Words llama() { return {inCases("llama/hf"), "--generate"}; }

class Generate : public CommandTest {
 protected:
  Plan plan(const Words& words) const {
    succeed(Words{"plan", "--save-strategy", "saved"} + words);
    return readStrategyFile(at("saved")).plan;
  }
  static int64_t cacheBytesOf(const Plan& plan) {
    int64_t bytes = 0;
    for (const PlannedTensor& input : plan.inputs) {
      bytes += input.name.ends_with("_cache") ? input.bytes : 0;
    }
    return bytes;
  }
  // Llama 3.2 1B's shape, without weights.
  Words largeModel() const {
    write("large/config.json", R"({"model_type": "llama", "hidden_size": 2048,
      "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32,
      "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072,
      "tie_word_embeddings": true})");
    return {"large", "--generate", "--dtype", "bf16", "--cluster", "h100"};
  }
  static constexpr int64_t kLargeTokenBytes = int64_t{16} * 2 * 8 * 64 * 2;
};

TEST_F(Generate, RefusesOtherModelsAndOtherJobs) {
  const Words start = Words{"plan"} + llama();
  expectRefusal({"plan", sixMatmul(), "--generate"}, {"--generate", "Hugging Face"});
  expectRefusal({"plan", inCases("bert/hf"), "--generate"}, {"model_type", "--generate"});
  expectRefusal(start + Words{"--train", "--loss", "causal-lm"}, {"--generate", "--train"});
  expectRefusal(start + Words{"--devices", "2", "--pipeline", "2"}, {"--pipeline 2"});
  expectRefusal(start + Words{"--dim", "seq=4"}, {"--dim seq", "--max-context"});
  expectRefusal(start + Words{"--max-sequences", "9", "--max-batch-tokens", "8"},
                {"--max-sequences 9", "--max-batch-tokens 8"});
  expectRefusal(start + Words{"--max-context", "100000"}, {"max_position_embeddings"});
  expectRefusal(Words{"plan", inCases("llama/hf"), "--max-context", "8"} + textDims(),
                {"--max-context", "--generate"});
}

TEST_F(Generate, TheDefaultCacheTakesWhatIsLeftUpToEveryContext) {
  const Plan full = plan(largeModel());
  EXPECT_EQ(full.generation->maxBatchTokens, 768);
  EXPECT_EQ(full.generation->maxSequences, 512);
  EXPECT_EQ(full.generation->maxContext, 8192);
  EXPECT_GT(full.peakBytes.total(), full.cluster.memoryBytes * 8 / 10);
  EXPECT_LT(full.peakBytes.total(), full.cluster.memoryBytes * 95 / 100);

  const Plan limited = plan(largeModel() + Words{"--memory-limit", "8GiB"});
  const int64_t left = (int64_t{8} << 30) - limited.peakBytes.total();
  EXPECT_GE(left, 0);
  EXPECT_LT(left, kPageTokens * kLargeTokenBytes);
  EXPECT_EQ(cacheBytesOf(limited), *limited.generation->kvCacheTokens * kLargeTokenBytes);

  EXPECT_EQ(plan(largeModel() + Words{"--max-sequences", "4"}).generation->kvCacheTokens, 4 * 8192);
}

TEST_F(Generate, ThePredictedStepHasAsManySequencesAsTheJobRunsAtOnce) {
  const auto planFor = [&](const Words& limits) {
    return plan(largeModel() + Words{"--max-context", "1024", "--max-sequences"} + limits);
  };
  const Plan few = planFor({"32"}), many = planFor({"256"});
  EXPECT_EQ(few.tokens, 32);
  EXPECT_EQ(many.tokens, 256);
  // Its sequences read 4 GiB of cache, beside 2.3 GiB of weights.
  EXPECT_GT(many.stepSeconds, 1.5 * few.stepSeconds);
  EXPECT_EQ(planFor({"256", "--kv-cache-tokens", "1024"}).tokens, 1024 / kPageTokens);
}

TEST_F(Generate, MoreSequencesChangeThePredictionAndNotTheStrategies) {
  const auto planFor = [&](const std::string& sequences) {
    return plan(largeModel() + Words{"--devices", "4", "--max-context", "1024", "--kv-cache-tokens",
                                     "524288", "--max-sequences", sequences});
  };
  const Plan few = planFor("32"), many = planFor("512");
  ASSERT_EQ(few.ops.size(), many.ops.size());
  for (size_t at = 0; at < few.ops.size(); ++at) {
    EXPECT_EQ(many.ops[at].axes, few.ops[at].axes) << few.ops[at].name;
    EXPECT_EQ(many.ops[at].held, few.ops[at].held) << few.ops[at].name;
    EXPECT_EQ(many.ops[at].source, few.ops[at].source) << few.ops[at].name;
  }
  EXPECT_GT(many.communicationSeconds, few.communicationSeconds);
}

TEST_F(Generate, ACacheThatIsAskedForIsHeldOrRefused) {
  EXPECT_EQ(plan(llama() + Words{"--kv-cache-tokens", "33"}).generation->kvCacheTokens, 48);
  const Words huge = largeModel() + Words{"--kv-cache-tokens", "4000000"};
  expectRefusal(Words{"plan"} + huge, {"no plan fits", "4000000 tokens", "--kv-cache-tokens"});
  EXPECT_EQ(cacheBytesOf(plan(huge + Words{"--devices", "2"})), 4000000 * kLargeTokenBytes / 2);
}

// DeepSeek-V3's attention: 128 heads, a latent vector of 512 and a rotated key of 64.
TEST_F(Generate, LatentAttentionCachesOneShortRowForEachTokenAndLayer) {
  write("latent/config.json", R"({"model_type": "deepseek_v3", "num_hidden_layers": 2})");
  const Plan planned = plan({"latent", "--generate", "--dtype", "bf16", "--cluster", "h100",
                             "--devices", "2", "--kv-cache-tokens", "4096"});
  EXPECT_EQ(cacheBytesOf(planned), int64_t{4096} * 2 * (512 + 64) * 2);
}

TEST_F(Generate, TheLeastMemoryThatARefusalNamesIsEnough) {
  const Words words = llama() + Words{"--devices", "4", "--cluster", "h100", "--dtype", "bf16"};
  const std::string error = call(Words{"plan", "--memory-limit", "1MiB"} + words).err;
  std::smatch least;
  ASSERT_TRUE(std::regex_search(error, least, std::regex(R"(\((\d+) bytes\))"))) << error;
  const Plan lean = plan(words + Words{"--memory-limit", least[1].str()});
  EXPECT_LE(lean.peakBytes.total(), std::stoll(least[1]));
  EXPECT_LT(lean.peakBytes.weights, plan(words).peakBytes.weights);
}

TEST_F(Generate, TheCacheIsSplitWithTheHeadsEvenIfThereAreMoreRanks) {
  const auto cacheOn = [&](const std::string& devices) {
    return cacheBytesOf(plan(llama() + Words{"--devices", devices, "--tensor-parallel", devices}));
  };
  // The model has 2 heads of keys.
  const int64_t whole = cacheOn("1");
  EXPECT_EQ(cacheOn("2"), whole / 2);
  EXPECT_EQ(cacheOn("4"), whole / 2);
}

TEST_F(Generate, ASavedStrategySuppliesTheJobAndIsSavedAgainUnchanged) {
  plan(largeModel() + Words{"--devices", "2", "--max-sequences", "64", "--memory-limit", "4GiB"});
  succeed({"plan", "large", "--load-strategy", "saved", "--save-strategy", "again"});
  EXPECT_TRUE(readFile(at("saved")) == readFile(at("again")));
}

TEST_F(Generate, GeneratedCudaGivesTheTokensOfTransformersOnTheTwin) {
  if (!hasCudaTarget()) GTEST_SKIP() << "there is no CUDA target";
  const Json entries = Json::parse(readFile(inCases("llama/case.json"))).at("generate");
  std::string requests;
  for (const auto& [id, entry] : entries.items()) {
    const Json request = {{"id", id},
                          {"prompt_ids", entry.at("prompt_ids")},
                          {"max_new_tokens", entry.at("output_ids").size()}};
    requests += request.dump() + "\n";
  }
  write("requests", requests);
  succeed(Words{"compile", "-o", "out", "--target", "cuda", "--no-build", "--devices", "4",
                "--random-strategy", "1", "--max-batch-tokens", "24", "--max-sequences", "5"} +
          llama());
  for (const Words& words :
       {Words{PARTITA_BINARY_DIR "/tests/runtime/cuda_on_cpu/build_program", "out"},
        Words{"out/program", "generate", "--requests", "requests", "--outputs", "outputs"}}) {
    const Outcome outcome = Process(at("."), words).wait();
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }
  std::istringstream lines(readFile(at("outputs")));
  size_t count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const Json answer = Json::parse(line);
    const size_t index = std::stoul(answer.at("id").get<std::string>());
    EXPECT_EQ(answer.at("output_ids"), entries.at(index).at("output_ids")) << line;
  }
  EXPECT_EQ(count, entries.size());
}

}  // namespace
}  // namespace partita::testing
