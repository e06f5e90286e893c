#include "base/program/manifest.h"

#include <gmock/gmock.h>

#include "tests/base/tensors/tensors.h"

namespace partita {
namespace {

// No field has its default value.
Manifest example() {
  const PlacedTensor tensor{
      "a \"b\"\n", {6, 4},          DType::F64, {2, 3, 4}, {{{1, 0}, {}, {}}, {2}, Reduction::Max},
      DType::BF16, int64_t{1} << 40};
  return {.mesh = {{2, 3, 2}},
          .inputs = {{tensor, 0}, {{"not UTF-8: \xff"}, std::nullopt}},
          .outputs = {{tensor, 8}},
          .weights = {{tensor, "weights/0", 12, Initializer::Ones, 0.1}},
          .indexChecks = {{"lookup", {"ids"}, 50257, 512}},
          .groups = {{1, 0}},
          .weightBytes = 1024,
          .activationBytes = 2048,
          .batchRows = 6,
          .weightSeed = ~uint64_t{0},
          .cudaGraphs = false};
}

TEST(Manifest, KeepsEveryFieldThroughJson) {
  const Manifest got = parseManifest(toJson(example()));
  EXPECT_EQ(toJson(got), toJson(example()));
  const PlacedTensor& tensor = got.weights.at(0).tensor;
  EXPECT_EQ(tensor.name, "a \"b\"\n");
  EXPECT_EQ(std::tie(tensor.shape, tensor.factors), std::tuple(Shape{6, 4}, Shape{2, 3, 4}));
  EXPECT_EQ(std::tie(tensor.fileType, tensor.type), std::tuple(DType::F64, DType::BF16));
  EXPECT_EQ(tensor.layout, example().weights[0].tensor.layout);
  EXPECT_EQ(tensor.offset, int64_t{1} << 40);
  const ProgramWeight& weight = got.weights[0];
  EXPECT_EQ(std::tie(weight.file, weight.fileOffset, weight.initializer, weight.deviation),
            std::tuple("weights/0", 12, Initializer::Ones, 0.1));
  EXPECT_EQ(got.inputs.at(0).fill, 0);
  EXPECT_EQ(got.inputs.at(1).fill, std::nullopt);
  EXPECT_EQ(got.inputs[1].tensor.name, "not UTF-8: \xff");
  EXPECT_EQ(got.outputs.at(0).rowPitch, 8);
  const IndexCheck& check = got.indexChecks.at(0);
  EXPECT_EQ(std::tie(check.op, check.inputs.at(0), check.size, check.offset),
            std::tuple("lookup", "ids", 50257, 512));
  EXPECT_EQ(got.mesh, example().mesh);
  EXPECT_EQ(got.groups, example().groups);
  EXPECT_EQ(std::tie(got.weightBytes, got.activationBytes, got.batchRows, got.cudaGraphs),
            std::tuple(1024, 2048, 6, false));
  EXPECT_EQ(got.weightSeed, ~uint64_t{0});
}

TEST(Manifest, IsRefusedIfDamagedOrOfAnotherVersion) {
  const std::string json = toJson(example());
  const auto refusalWith = [&](const std::string& from, const std::string& to) {
    return refusalOf(
        [&] { parseManifest(std::string(json).replace(json.find(from), from.size(), to)); });
  };
  EXPECT_THAT(refusalWith("version\": 1", "version\": 9"), mentions("version 9", "compile"));
  EXPECT_THAT(refusalWith("bf16", "bf17"), mentions("program.json", "bf17"));
  EXPECT_THAT(refusalWith("batch_rows", "rows"), mentions("program.json", "batch_rows"));
  EXPECT_THAT(refusalWith("\n}", ""), mentions("program.json", "malformed"));
}

}  // namespace
}  // namespace partita
