// Exports of PyTorch modules train as the modules do. exports/make_exports.py wrote the files.

#include "tests/compiler/import/onnx/training.h"

namespace partita::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

constexpr int64_t kSteps = 4;

std::filesystem::path exportOf(const std::string& name) {
  return PARTITA_SOURCE_DIR "/tests/compiler/import/onnx/exports/" + name;
}

class ExportedModule : public OnnxTraining {
 protected:
  // `name` is the module's and the exporter's, such as `tied_head.traced`.
  void expectFollowsPyTorch(const std::string& name) {
    const std::string module = name.substr(0, name.find('.'));
    const ir::NamedTensors data = readNamedTensors(exportOf(module + ".safetensors"));
    const ir::NamedTensors want = readNamedTensors(exportOf(module + ".expected.safetensors"));
    startTraining(exportOf(name + ".onnx"));
    std::vector<double> losses, norms;
    for (int64_t at = 0; at < kSteps; ++at) {
      ir::NamedTensors batch;
      for (const auto& [column, rows] : data) {
        Box box = wholeBox(rows.shape);
        box[0] = {at * rows.shape[0] / kSteps, (at + 1) * rows.shape[0] / kSteps};
        batch[column] = rows.slice(box);
      }
      step(batch, 0.05);
      losses.push_back(state.at(training::kLoss).real(0));
      norms.push_back(state.at(training::kGradientNorm).real(0));
    }
    EXPECT_THAT(losses, Pointwise(DoubleNear(1e-4), want.at("loss").reals()));
    EXPECT_THAT(norms, Pointwise(DoubleNear(2e-4), want.at("grad_norm").reals()));
  }

  std::string refusalOfExport(const std::string& name) {
    return refusalToTrain(exportOf(name + ".onnx"));
  }
};

class EachExport : public ExportedModule, public ::testing::WithParamInterface<const char*> {};

TEST_P(EachExport, FollowsPyTorch) { expectFollowsPyTorch(GetParam()); }

INSTANTIATE_TEST_SUITE_P(
    Modules, EachExport,
    ::testing::Values("one_output.traced", "zero_biases.default", "layer_used_twice.traced",
                      "learned_scalar.default", "learned_temperature.default",
                      "normalised_weight.unoptimized", "straight_through_rounding.default",
                      "unused_layer.default", "two_layer_norms.default", "two_layer_norms.traced",
                      "norms_with_and_without_weights.default", "group_norm.default",
                      "group_norm.traced", "batch_norm.unoptimized", "batch_norm.traced",
                      "batch_norms_after_activations.default", "position_table.default",
                      "learned_positions.default", "class_token.default", "infinite_mask.traced",
                      "tied_head.default", "tied_head.traced", "padding_token.default",
                      "unrolled_recurrence.default", "decoder_layer.default"),
    [](const auto& info) {
      std::string name = info.param;
      std::ranges::replace(name, '.', '_');
      return name;
    });

TEST_F(ExportedModule, AnUnsettledTableIsRefusedUntilItIsFrozen) {
  EXPECT_THAT(refusalOfExport("position_table.traced"),
              mentions("table [5, 8]", "--trainable", "--freeze"));
  job.frozen = {"table"};
  expectFollowsPyTorch("position_table.traced");
}

TEST_F(ExportedModule, TrainableSettlesTheRestAndMatchesTheModulesNames) {
  job.trainable = {"out.*"};
  expectFollowsPyTorch("position_table.traced");
}

TEST_F(ExportedModule, AnUnsettledNumberIsRefusedUntilItIsChosen) {
  EXPECT_THAT(refusalOfExport("learned_scalar.traced"), mentions("gain", "--trainable"));
  job.trainable = {"*"};
  expectFollowsPyTorch("learned_scalar.traced");
}

TEST_F(ExportedModule, AGlobDoesNotTrainABuffer) {
  job.trainable = {"*"};
  expectFollowsPyTorch("position_table.default");
}

TEST_F(ExportedModule, FreezingByTheModulesNameFreezesAFoldedWeight) {
  job.frozen = {"out.weight"};
  startTraining(exportOf("position_table.default.onnx"));
  EXPECT_THAT(trainedNames(), ::testing::ElementsAre("out.bias"));
}

TEST_F(ExportedModule, WhatTheExporterLostIsRefusedWithTheWayToExport) {
  EXPECT_THAT(refusalOfExport("normalised_weight.default"),
              mentions("directions was folded", "optimize=False"));
  EXPECT_THAT(refusalOfExport("norms_of_one_input.default"),
              mentions("second.weight", "optimize=False"));
  EXPECT_THAT(refusalOfExport("batch_norm.default"), mentions("batch norm", "optimize=False"));
  EXPECT_THAT(refusalOfExport("removed_bias.default"), mentions("1.bias", "optimize=False"));
  EXPECT_THAT(refusalOfExport("closed_gate.default"), mentions("gate", "optimize=False"));
  EXPECT_THAT(refusalOfExport("merged_plain_norm.default"), mentions("scaled.weight"));
  job.frozen = {"directions"};
  startTraining(exportOf("normalised_weight.default.onnx"));
  EXPECT_THAT(trainedNames(), ::testing::UnorderedElementsAre("out.weight", "out.bias"));
}

TEST_F(ExportedModule, AttentionKeepsItsDropout) {
  options.training = job;
  for (const char* name : {"attention_dropout.default.onnx", "attention_dropout.traced.onnx"}) {
    importFile(exportOf(name));
    const auto dropouts = llvm::to_vector(ir::bodyOf(graph->module).getOps<ir::DropoutOp>());
    ASSERT_EQ(dropouts.size(), 1) << name;
    EXPECT_EQ(ir::DropoutOp(dropouts[0]).getRate().convertToDouble(), 0.25);
  }
}

TEST_F(ExportedModule, AsStoredEachInitializerIsOneParameter) {
  options.weightsAsStored = true;
  startTraining(exportOf("two_layer_norms.default.onnx"));
  EXPECT_THAT(trainedNames(),
              ::testing::UnorderedElementsAre("0.weight", "0.bias", "1.weight", "1.bias",
                                              "3.weight", "3.bias", "5.weight", "5.bias"));
}

}  // namespace
}  // namespace partita::testing
