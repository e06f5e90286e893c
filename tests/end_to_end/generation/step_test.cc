// A generation step's graph, planned and partitioned, against transformers' logits.

#include "compiler/driver/generation_job.h"
#include "ir/dialect/annotations.h"
#include "passes/generate/generate.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"
#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

// The fixtures' first row has this many tokens, and no padding.
constexpr int64_t kRow = 6;

ImportRequest generating(std::optional<int64_t> context = kRow) {
  return {.generation =
              v1::GenerationJob{.maxBatchTokens = 16, .maxSequences = 3, .maxContext = context}};
}

ProgramGeneration generationOf(ModelFolder& model, std::optional<int64_t> context = kRow) {
  model.options = generating(context);
  return *ir::generationOf(model.import()->module);
}

// Three beginnings of the first row, side by side in one step.
void expectLogitsOf(const std::string& name, const Json& variant, int64_t devices) {
  ModelFolder model(variant.at("checkpoint"), variant.at("fields"));
  model.options = generating();
  model.options.ignoreUnusedWeights = dropsLayers(variant);
  const std::unique_ptr<Graph> graph = model.import();
  passes::runPasses(graph->module, passes::normalizePasses({}));
  passes::resizeStep(graph->module,
                     {.tokens = 3, .sequences = 3, .listedPages = 3, .cachePages = 3});
  passes::planGraph(graph->module,
                    {.devices = devices, .options = {.randomStrategy = name.size()}});
  ProgramGeneration generation = *ir::generationOf(graph->module);
  generation.cachePages = 3;
  passes::buildGenerationStep(graph->module, generation);
  passes::runPasses(graph->module, passes::partitionPasses());

  const BatchLayout layout = generation.batchLayout();
  const ir::Tensor row = fixtureInputs().at("input_ids");
  const ir::Tensor logits =
      readNamedTensors(fixturePath("expected.safetensors")).at(name + "/logits");
  Shape batch(layout.words);
  std::vector<double> wanted;
  int64_t start = 0;
  for (const auto [index, length] : llvm::enumerate(std::array<int64_t, 3>{kRow, 1, 4})) {
    for (int64_t position = 0; position < length; ++position) {
      batch[layout.tokenIds + start + position] = row.integer(position);
      batch[layout.positions + start + position] = position;
    }
    const auto page = static_cast<int64_t>(index);
    llvm::copy(Shape{start, length, 0, page}, &batch[layout.sequences + index * kSequenceWords]);
    batch[layout.pages + index] = page;
    batch[layout.lastTokens + index] = (start += length) - 1;
    llvm::append_range(wanted, logits.slice({{0, 1}, {length - 1, length}, {0, 11}}).reals());
  }
  ir::NamedTensors inputs;
  for (ir::InputOp input : ir::bodyOf(graph->module).getOps<ir::InputOp>()) {
    inputs[ir::nameOf(input)] = ir::Tensor::zeros(DType::F32, input.getShape().vec());
  }
  inputs.at(ir::kBatchInput.str()) = ir::Tensor::ofIntegers(DType::I32, {layout.words}, batch);
  EXPECT_TRUE(areClose(ir::interpret(graph->module, inputs),
                       {{"logits", ir::Tensor::ofReals(DType::F32, {3, 11}, wanted)}}, 2e-5));
}

TEST(GenerationStep, GivesEachSequenceTheLastLogitsOfTransformersInEveryVariant) {
  const Json variants = Json::parse(readFile(fixturePath("variants.json")));
  int count = 0;
  for (const auto& [name, variant] : variants.items()) {
    const bool isOtherModel =
        name.find("bert") != std::string::npos || variant.at("fields").contains("architectures");
    if (isOtherModel || name == "llama_dynamic_past" || name == "llama_longrope_long") continue;
    SCOPED_TRACE(name);
    expectLogitsOf(name, variant, 1 + count++ % 6);
  }
  EXPECT_GT(count, 40);
}

TEST(GenerationStep, RefusesRotationsThatChangeWithTheSequencesLength) {
  const Json variants = Json::parse(readFile(fixturePath("variants.json")));
  for (const char* name : {"llama_dynamic_past", "llama_longrope_long"}) {
    ModelFolder model("llama", variants.at(name).at("fields"));
    model.options = generating();
    model.expectRefusal({"rope_type", "--max-context 4"});
    EXPECT_EQ(generationOf(model, std::nullopt).maxContext, 4);
  }
}

TEST(GenerationStep, HasTheDefaultContextUnlessTheModelHasFewerPositions) {
  ModelFolder roomy("llama", {{"max_position_embeddings", 100000}});
  EXPECT_EQ(generationOf(roomy, std::nullopt).maxContext, 8192);
  EXPECT_EQ(generationOf(roomy, 100000).maxContext, 100000);
  ModelFolder brief("llama", {{"max_position_embeddings", 50}});
  EXPECT_EQ(generationOf(brief, std::nullopt).maxContext, 50);
  brief.options = generating(51);
  brief.expectRefusal({"max_position_embeddings", "--max-context 50"});
}

TEST(GenerationStep, TakesStopTokensFromTheGenerationConfigIfThereIsOne) {
  ModelFolder model("llama", {{"eos_token_id", 7}});
  EXPECT_EQ(generationOf(model).stopIds, Shape{7});
  model.write("generation_config.json", R"({"eos_token_id": [9, 3, 50256]})");
  EXPECT_EQ(generationOf(model).stopIds, (Shape{3, 9}));
  model.write("generation_config.json", "{}");
  EXPECT_EQ(generationOf(model).stopIds, Shape{});
  model.write("generation_config.json", R"({"eos_token_id": "end"})");
  model.expectRefusal({"generation_config.json", "eos_token_id"});

  ModelFolder silent("llama"), endless("llama", {{"eos_token_id", nullptr}});
  EXPECT_EQ(generationOf(silent).stopIds, Shape{2});
  EXPECT_EQ(generationOf(endless).stopIds, Shape{});
}

TEST(GenerationStep, HasAWindowOnlyIfEveryLayerSlides) {
  ModelFolder all("mistral", {{"sliding_window", 3}});
  ModelFolder some(
      "mistral", {{"sliding_window", 3}, {"layer_types", {"sliding_attention", "full_attention"}}});
  EXPECT_EQ(generationOf(all).window, 3);
  EXPECT_EQ(generationOf(some).window, 0);
}

}  // namespace
}  // namespace partita::testing
