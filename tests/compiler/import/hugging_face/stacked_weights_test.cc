// Experts' weights, in the forms that checkpoints have them.

#include <numeric>

#include "mlir/IR/Verifier.h"

#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/stacked_parameters.h"
#include "tests/base/checkpoints/samples.h"
#include "tests/base/tensors/tensors.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

using namespace hugging_face;

constexpr int kExperts = 11;  // So that the files' order is not the experts'.

std::vector<float> countingFrom(int first, int count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class ExpertWeights : public ::testing::Test {
 protected:
  ExpertWeights() {
    writeFileAtomically(folder.path() / "config.json", "{}");
    for (int member = 0; member < 2 * kExperts; ++member) {
      tensors.push_back(
          {concat("model.experts.", member / 2, member % 2 ? ".up" : ".gate", ".weight"),
           DType::BF16,
           {2, 3},
           bytesAs(DType::BF16, countingFrom(6 * member, 6))});
    }
  }

  // Deals the tensors out to three shards.
  void writeShards() const {
    std::map<std::string, std::vector<HostTensor>> shards;
    nlohmann::json index;
    for (size_t at = 0; at < tensors.size(); ++at) {
      const std::string file = concat("shard", at % 3, ".safetensors");
      shards[file].push_back(tensors[at]);
      index["weight_map"][tensors[at].name] = file;
    }
    for (const auto& [file, held] : shards) writeTensors(folder.path() / file, held);
    writeFileAtomically(folder.path() / "model.safetensors.index.json", index.dump());
  }

  std::unique_ptr<Graph> import() const {
    if (!tensors.empty()) writeShards();
    auto graph = std::make_unique<Graph>();
    const Config config = Config::read(folder.path() / "config.json");
    const Checkpoint checkpoint(folder.path(), config, "model");
    Network network(graph->module, config, checkpoint, {.batch = 1, .seq = 1, .base = "model."});
    network.output("weights", network.expertWeights("model.experts",
                                                    {kExperts, {"gate", "up"}, "both", {2, 3}}));
    network.refuseUnusedWeights();
    EXPECT_TRUE(mlir::succeeded(mlir::verify(graph->module)));
    return graph;
  }

  void expectCounting(const std::string& parameter) const {
    const std::unique_ptr<Graph> graph = import();
    EXPECT_THAT(parameterNames(*graph), ::testing::ElementsAre(parameter));
    const ir::Tensor ids = ir::Tensor::ofIntegers(DType::I64, {1, 1}, {0});
    const ir::Tensor weights = ir::interpret(graph->module, {{"input_ids", ids}}).at("weights");
    EXPECT_EQ(weights.shape, (Shape{kExperts, 2, 2, 3}));
    EXPECT_THAT(weights.reals(), ::testing::ElementsAreArray(countingFrom(0, kExperts * 12)));
  }
  std::string refusal() const {
    return refusalOf([&] { import(); });
  }

  const TemporaryFolder folder;
  std::vector<HostTensor> tensors;
};

TEST_F(ExpertWeights, AreGatheredFromSeveralShards) {
  expectCounting("model.experts.{0..10}.{gate,up}.weight");
}

TEST_F(ExpertWeights, MayBePacked) {
  tensors = {{"model.experts.both",
              DType::F32,
              {kExperts, 4, 3},
              bytesAs(DType::F32, countingFrom(0, kExperts * 12))}};
  expectCounting("model.experts.both");
}

TEST_F(ExpertWeights, OfABareConfigAreOnlyAName) {
  tensors.clear();
  const std::unique_ptr<Graph> graph = import();
  const ir::ParameterOp op = parametersOf(*graph).at("model.experts.{0..10}.{gate,up}.weight");
  EXPECT_TRUE(ir::isStacked(op));
  EXPECT_TRUE(ir::filePlacesOf(op).empty());
}

TEST_F(ExpertWeights, AreRefusedByTheTensorThatIsWrong) {
  const std::vector<HostTensor> good = tensors;
  tensors.erase(tensors.begin() + 15);
  EXPECT_THAT(refusal(), mentions("has no tensor model.experts.7.up.weight"));
  tensors = good;
  tensors[15].type = DType::F16;
  EXPECT_THAT(refusal(), mentions("model.experts.7.up.weight is f16", "0.gate.weight is bf16"));
  tensors = good;
  tensors[15].shape = {3, 2};
  EXPECT_THAT(refusal(), mentions("model.experts.7.up.weight has the shape [3, 2]"));
  tensors = good;
  tensors.push_back(good[0]);
  tensors.back().name = "model.experts.11.gate.weight";
  EXPECT_THAT(refusal(), mentions("holds model.experts.11.gate.weight", "does not use"));
}

}  // namespace
}  // namespace partita::testing
