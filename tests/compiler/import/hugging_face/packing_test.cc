// Rows that hold several documents, against the same documents alone.

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/compiler/import/hugging_face/model_folder.h"
#include "tests/passes/pipeline/support.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

// A row of six tokens.
Shape packedTokens() { return {5, 9, 3, 7, 4, 8}; }
Shape packedPositions() { return {0, 1, 0, 1, 2, 0}; }
constexpr Range kDocuments[] = {{0, 2}, {2, 5}, {5, 6}};

ir::Tensor rowOf(const Shape& values, Range part) {
  return ir::Tensor::ofIntegers(DType::I64, {1, part.size()},
                                Shape(values.begin() + part.begin, values.begin() + part.end));
}

ir::NamedTensors inputsFor(ModelFolder& model, Range part, bool isPacked) {
  model.options.packed = isPacked;
  model.options.dims = {{"batch", 1}, {"seq", part.size()}};
  ir::NamedTensors inputs = {{"input_ids", rowOf(packedTokens(), part)}};
  if (isPacked) inputs["position_ids"] = rowOf(packedPositions(), part);
  return inputs;
}

TEST(PackedRows, GiveEachDocumentWhatItGivesAloneInEveryFamily) {
  const Json variants = Json::parse(readFile(fixturePath("variants.json")));
  int compared = 0;
  for (const auto& [name, variant] : variants.items()) {
    ModelFolder model(variant.at("checkpoint"), variant.at("fields"));
    model.options.ignoreUnusedWeights = dropsLayers(variant);
    ir::NamedTensors packed;
    try {
      const ir::NamedTensors inputs = inputsFor(model, {0, 6}, true);
      packed = ir::interpret(model.import()->module, inputs);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("--packed")) << name;
      continue;
    }
    for (const Range document : kDocuments) {
      const ir::NamedTensors inputs = inputsFor(model, document, false);
      const ir::NamedTensors alone = ir::interpret(model.import()->module, inputs);
      for (const auto& [output, all] : packed) {
        const ir::Tensor part = all.slice({{0, 1}, document, {0, all.shape.back()}});
        EXPECT_TRUE(areClose({{output, part}}, {{output, alone.at(output)}}, 2e-5)) << name;
      }
    }
    ++compared;
  }
  EXPECT_GT(compared, std::ssize(variants) / 2);
}

// The sum of the losses of the labels that count, and their number.
std::pair<double, double> lossOf(ModelFolder& model, Range part, bool isPacked) {
  ir::NamedTensors inputs = inputsFor(model, part, isPacked);
  inputs[training::kLabels] = inputs.at("input_ids");
  const TrainingJob job = {.loss = Loss::CausalLm, .optimizer = Optimizer::None, .dropout = 0};
  model.options.training = job;
  const auto graph = model.import();
  passes::attachLoss(graph->module, job);
  passes::runPasses(graph->module, passes::normalizePasses({}));
  const ir::NamedTensors results = train(graph->module, job, inputs);
  const double count = results.at(training::kCount).real(0);
  return {results.at(training::kLoss).real(0) * count, count};
}

TEST(PackedRows, PredictNoTokenFromAnotherDocument) {
  ModelFolder model("llama");
  const auto [sum, count] = lossOf(model, {0, 6}, true);
  EXPECT_EQ(count, 3);
  // The last document is a single token, and predicts nothing.
  const double alone =
      lossOf(model, kDocuments[0], false).first + lossOf(model, kDocuments[1], false).first;
  EXPECT_NEAR(sum, alone, 1e-5 * alone);
}

TEST(PackedRows, AreRefusedWhereADocumentWouldNotBeAsAlone) {
  ModelFolder classifier("llama");
  classifier.options.packed = true;
  classifier.options.numLabels = 2;
  classifier.expectRefusal({"--packed", "one answer for a whole row"});

  ModelFolder stretched("llama", {{"max_position_embeddings", 4},
                                  {"rope_scaling", {{"rope_type", "dynamic"}, {"factor", 2}}}});
  stretched.options.packed = true;
  stretched.expectRefusal({"--packed", "--dim seq=4"});
}

}  // namespace
}  // namespace partita::testing
