// Every reference model in every form, against what its framework computes.

#include "gmock/gmock.h"

#include "compiler/import/hugging_face/import_hugging_face.h"
#include "compiler/import/onnx/import_onnx.h"
#include "ir/analysis/dimension_classes.h"
#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

struct Case {
  std::string folder;
  std::string form;
  ImportRequest options;
  int layers = 0;
  Census ofLayer;
  bool isCausal = false;
};

std::vector<Case> allCases() {
  const ImportRequest text{{.dims = {{"batch", 8}, {"seq", 16}}}};
  const ImportRequest pair{{.dims = {{"batch", 2}}}};
  const Census bert{{"dot", 6}, {"add", 8}, {"attention", 1}, {"gelu", 1}, {"layer_norm", 2}};
  const Census gpt2{{"dot", 4},       {"add", 6},      {"slice", 3},
                    {"attention", 1}, {"gelutanh", 1}, {"layer_norm", 2}};
  const Census llama{{"dot", 7},    {"add", 4},       {"mul", 5},  {"slice", 4},   {"neg", 2},
                     {"concat", 2}, {"attention", 1}, {"silu", 1}, {"rms_norm", 2}};
  std::vector<Case> cases{{"awkward_ops", "model.onnx"},
                          {"keras_einsum_mlp", "model.onnx", pair},
                          {"keras_mixed_layers", "model.onnx", pair},
                          {"six_matmul", "model.onnx"},
                          {"six_matmul_edited", "model.onnx"}};
  for (const char* form : {"hf", "model.onnx", "model_legacy.onnx"}) {
    cases.push_back({"bert", form, text, 2, bert});
    cases.push_back({"gpt2", form, text, 8, gpt2, true});
    cases.push_back({"llama", form, text, 2, llama, true});
    // That importer puts the rotation's signs into its table of sines.
    if (cases.back().form == "hf") cases.back().ofLayer.erase("neg");
  }
  for (const char* form : {"hf", "model.onnx", "model_opset23.onnx"}) {
    cases.push_back({"roberta_classifier", form, text, 2, bert});
  }
  return cases;
}

std::vector<Case> transformers() {
  std::vector<Case> cases = allCases();
  std::erase_if(cases, [](const Case& tried) { return tried.layers == 0; });
  return cases;
}

std::string nameOfCase(const ::testing::TestParamInfo<Case>& info) {
  return info.param.folder + "_" + info.param.form.substr(0, info.param.form.find('.'));
}

class AnyCase : public ::testing::TestWithParam<Case> {
 protected:
  AnyCase() { load(model, GetParam().options); }

  static void load(Model& into, const ImportRequest& options) {
    const std::filesystem::path path = casePath(GetParam().folder) / GetParam().form;
    if (GetParam().form == "hf") {
      importHuggingFace(path, options, into.module);
    } else {
      importOnnx(path, options, into.module);
    }
  }

  ::testing::AssertionResult matches(double tolerance) const {
    const ir::NamedTensors inputs =
        readNamedTensors(casePath(GetParam().folder) / "inputs.safetensors");
    return matchesCase(ir::interpret(model.module, inputs), GetParam().folder, tolerance);
  }

  Model model;
};

TEST_P(AnyCase, MatchesItsFrameworkAndNamesEachOpOnce) {
  model.normalize();
  EXPECT_TRUE(matches(2e-4));
  std::set<std::string> names{""};
  for (ir::FactorOp op : ir::bodyOf(model.module).getOps<ir::FactorOp>()) {
    EXPECT_TRUE(names.insert(ir::nameOf(op)).second) << ir::nameOf(op);
  }
}

TEST_P(AnyCase, IsLeftAloneByASecondRound) {
  model.normalize();
  const Census once = model.census();
  model.normalize();
  EXPECT_EQ(model.census(), once);
}

INSTANTIATE_TEST_SUITE_P(Cases, AnyCase, ::testing::ValuesIn(allCases()), nameOfCase);

class Transformer : public AnyCase {};

TEST_P(Transformer, HasLayersOfFewOps) {
  model.normalize();
  const auto blocks = blocksOf(model.module);
  ASSERT_EQ(blocks.size(), GetParam().layers) << model.text();
  EXPECT_THAT(blocks, ::testing::Each(blocks[0]));
  Census ofLayer;
  for (const std::string& kind : blocks[0]) ++ofLayer[kind];
  ofLayer.erase("parameter");
  EXPECT_EQ(ofLayer, GetParam().ofLayer) << model.text();
  EXPECT_EQ(countOps(model.module, "reshape") + countOps(model.module, "sqrt"), 0);
  EXPECT_EQ(ir::independentBatchRows(model.module), 8) << model.text();

  for (ir::AttentionOp op : ir::bodyOf(model.module).getOps<ir::AttentionOp>()) {
    EXPECT_EQ(op.getCausal(), GetParam().isCausal);
    EXPECT_EQ(ir::shapeOf(op->getOperand(3)), (Shape{8, 16}));
    EXPECT_EQ(ir::dtypeOf(op->getOperand(3)), DType::Bool);
    EXPECT_EQ(ir::shapeOf(op)[1], 16) << "the heads must lie together for the next product";
  }
}

TEST_P(Transformer, IsCloseInBf16WithNoCasts) {
  model.normalize({.dtype = DType::BF16});
  EXPECT_TRUE(matches(0.06));
  EXPECT_FALSE(matches(1e-4));
  const auto blocks = blocksOf(model.module);
  ASSERT_EQ(blocks.size(), GetParam().layers);
  EXPECT_THAT(blocks[0], ::testing::Not(::testing::Contains("cast")));
}

TEST_P(Transformer, IsCloseInF16WithoutFusedAttention) {
  model.normalize({.dtype = DType::F16, .fusedAttention = false});
  EXPECT_EQ(countOps(model.module, "attention"), 0);
  EXPECT_TRUE(matches(0.01));
  EXPECT_EQ(blocksOf(model.module).size(), GetParam().layers);
}

TEST_P(Transformer, HasTheSameMaskInABatchTooLargeToEvaluate) {
  constexpr int64_t kRows = 1 << 20;
  Model large;
  load(large, {{.dims = {{"batch", kRows}, {"seq", 48}}}});
  large.normalize();
  EXPECT_EQ(ir::independentBatchRows(large.module), kRows) << large.text();
  auto op = large.first<ir::AttentionOp>();
  EXPECT_EQ(op.getCausal(), GetParam().isCausal);
  EXPECT_EQ(ir::shapeOf(op->getOperand(3)), (Shape{kRows, 48}));
}

INSTANTIATE_TEST_SUITE_P(Cases, Transformer, ::testing::ValuesIn(transformers()), nameOfCase);

}  // namespace
}  // namespace partita::testing
