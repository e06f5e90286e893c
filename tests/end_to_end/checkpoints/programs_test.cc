// Checkpoints pass between compiled programs of one model.

#include <nlohmann/json.hpp>

#include "base/checkpoints/reader.h"
#include "base/checkpoints/writer.h"
#include "tests/base/checkpoints/samples.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

class Programs : public CommandTest {
 protected:
  Programs() {
    Json config = Json::parse(readFile(inCases("gpt2/hf/config.json")));
    config["n_layer"] = 12;
    write("model/config.json", config.dump());
  }

  // Leaves the folder NAME and the file NAME.strategy.
  void compile(const std::string& name, const Words& options) const {
    succeed(Words{"compile", "model", "-o", name, "--save-strategy", name + ".strategy", "--target",
                  "cpu", "--random-weights", "1", "--train", "--loss", "causal-lm", "--dropout",
                  "0.1", "--freeze", "*wpe*", "--recompute", "none"} +
            textDims() + options);
  }
  // Returns the losses.
  std::vector<double> train(const std::string& program, int steps, const Words& options) const {
    std::filesystem::remove(at("log"));
    succeed(Words{"train", program, "--steps", std::to_string(steps), "--log", "log", "--data",
                  inCases("gpt2/train.safetensors")} +
            options);
    std::vector<double> losses;
    std::ifstream log(at("log"));
    for (std::string line; std::getline(log, line);) losses.push_back(Json::parse(line)["loss"]);
    return losses;
  }
  void convert(const std::string& from, const std::string& program, const std::string& to) const {
    succeed({"checkpoint", "convert", from, "--to", program + ".strategy", "-o", to});
  }
  std::map<std::string, std::string> shardsOf(const std::string& checkpoint) const {
    return filesIn(at(checkpoint) / "shards-1");
  }
};

TEST_F(Programs, ThreeStepsAConversionAndThreeMoreEqualSixStraight) {
  compile("a", {"--devices", "4", "--pipeline", "2", "--virtual-stages", "2", "--microbatches", "2",
                "--tensor-parallel", "1", "--zero", "3"});
  compile("b", {"--devices", "6", "--pipeline", "3", "--virtual-stages", "1", "--microbatches", "4",
                "--tensor-parallel", "2"});
  // A resumed run is given none of these.
  const Words run = {"--lr",      "0.01", "--warmup-steps", "5", "--seed", "7",
                     "--shuffle", "3",    "--epochs",       "2"};
  const std::vector<double> straight = train("a", 6, run + Words{"--save", "six"});
  ASSERT_EQ(straight.size(), 6);
  train("a", 3, run + Words{"--save", "three"});

  convert("three", "b", "there");
  train("b", 3, {"--resume", "three", "--save", "native"});
  EXPECT_TRUE(shardsOf("there") == shardsOf("native"));
  EXPECT_FALSE(shardsOf("there") == shardsOf("three"));
  EXPECT_THAT(train("b", 6, {"--resume", "there", "--save", "other"}),
              ::testing::Pointwise(::testing::DoubleNear(1e-4),
                                   std::vector(straight.begin() + 3, straight.end())));

  convert("there", "a", "back");
  EXPECT_TRUE(filesIn(at("back")) == filesIn(at("three")));
  train("a", 6, {"--resume", "back", "--save", "resumed"});
  EXPECT_TRUE(shardsOf("resumed") == shardsOf("six"));

  // The tied embedding lies on the first stage and the last.
  const CheckpointReader reader(at("native"));
  EXPECT_EQ(reader.find("lm_head.weight", SavedRole::Parameter), nullptr);
  const SavedTensor& tied = *reader.find("transformer.wte.weight", SavedRole::SecondMoment);
  for (const SavedSlice& slice : tied.slices) EXPECT_LT(rankOfShard(slice.file), 2);
}

}  // namespace
}  // namespace partita::testing
