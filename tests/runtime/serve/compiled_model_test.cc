// The engine on a compiled model, against transformers' tokens.

#include "base/support/error.h"
#include "tests/runtime/serve/answers.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using nlohmann::json;

class CompiledGeneration : public CommandTest {
 protected:
  void compile(const std::string& folder, const Words& options) const {
    succeed(Words{"compile", inCases("llama/hf"), "-o", folder, "--target", "cpu", "--generate",
                  "--max-context", "128"} +
            options);
  }
  void compileTight() const {
    compile("tight", {"--max-batch-tokens", "16", "--max-sequences", "3", "--kv-cache-tokens",
                      "112", "--devices", "2", "--tensor-parallel", "2"});
  }
  std::map<json, json> answer(const std::string& folder, const std::string& requests) const {
    write("requests", requests);
    return answersIn(succeed({"generate", folder, "--requests", "requests"}).out);
  }
};

TEST_F(CompiledGeneration, NeitherAFullCacheNorTheBatchNorTheLayoutChangesATokenInF32) {
  compileTight();
  compile("alone", {"--max-sequences", "1"});
  const json cases = json::parse(readFile(inCases("llama/case.json"))).at("generate");
  // Within the context, but not within the tight cache.
  std::string requests = requestLine("too long", std::vector<int32_t>(120, 5), 4);
  for (size_t at = 0; at < cases.size(); ++at) {
    requests += requestLine(at, cases[at]["prompt_ids"], std::ssize(cases[at]["output_ids"]));
    // Any two of these outgrow the cache together.
    requests += requestLine(concat("sampled ", at), cases[at]["output_ids"], 60,
                            {{"temperature", 0.9}, {"top_k", 40}, {"top_p", 0.95}, {"seed", at}});
  }
  auto tight = answer("tight", requests), alone = answer("alone", requests);
  EXPECT_THAT(tight["too long"].value("error", ""), ::testing::HasSubstr("the cache holds 112"));
  EXPECT_EQ(alone["too long"]["output_ids"].size(), 4);
  for (size_t at = 0; at < cases.size(); ++at) {
    EXPECT_EQ(tight[at]["output_ids"], cases[at]["output_ids"]);
    EXPECT_EQ(alone[at]["output_ids"], cases[at]["output_ids"]);
    EXPECT_EQ(tight[concat("sampled ", at)]["output_ids"].size(), 60);
    EXPECT_EQ(tight[concat("sampled ", at)], alone[concat("sampled ", at)]);
  }
  expectRefusal({"run", "alone", "--benchmark", "1"}, {"compiled for `generate`"});
}

TEST_F(CompiledGeneration, AProgramStepsItThroughThePublicApiOnTwoRanks) {
  compileTight();
  const Outcome outcome =
      Process(at(""), mpirun(2, at("")) + Words{ENGINE_RANKS, "tight", inCases("llama/case.json")})
          .wait();
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

}  // namespace
}  // namespace partita::testing
