// What only a compiled ONNX model shows: layouts, checkpoints, other counts of rows, and options.

#include "tests/tools/partita/command.h"

#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "base/tensors/tensor_file.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using ::testing::DoubleNear;
using ::testing::Pointwise;

std::string exportOf(const std::string& name) {
  return inSource("tests/compiler/import/onnx/exports/" + name);
}

class OnnxCommand : public CommandTest {
 protected:
  void compile(const std::string& model, const Words& options) const {
    succeed(Words{"compile", model, "-o", "out", "--target", "cpu"} + options);
  }
  static Words sgd() { return {"--train", "--loss", "mse", "--optimizer", "sgd"}; }

  // Returns what the run printed.
  std::string train(const std::string& module, const Words& options) const {
    return succeed(Words{"train", "out", "--data", exportOf(module + ".safetensors"), "--lr",
                         "0.05", "--save", "ckpt"} +
                   options)
        .out;
  }

  ir::NamedTensors expectExportIsPyTorchs(const std::string& module) const {
    succeed({"checkpoint", "export", "ckpt", "-o", "tuned"});
    const ir::NamedTensors have = readNamedTensors(at("tuned/model.safetensors"));
    const ir::NamedTensors want = readNamedTensors(exportOf(module + ".expected.safetensors"));
    ir::NamedTensors state;
    for (const auto& [name, tensor] : want) {
      if (name.starts_with("state/")) state[name.substr(6)] = tensor;
    }
    EXPECT_EQ(have.size(), state.size());
    for (const auto& [name, tensor] : state) {
      EXPECT_TRUE(have.contains(name) && have.at(name).shape == tensor.shape) << name;
    }
    EXPECT_TRUE(areClose(have, state, 5e-4));
    return want;
  }

  void writeRows(const std::string& name, const std::vector<float>& values) const {
    const auto bytes = std::as_bytes(std::span(values));
    const Shape shape = {std::ssize(values) / 2, 2};
    writeTensors(at(name), {{"x", DType::F32, shape, {bytes.begin(), bytes.end()}},
                            {"labels", DType::F32, shape, {bytes.begin(), bytes.end()}}});
  }
};

TEST_F(OnnxCommand, TiedAndTransposedWeightsComeBackAsTheModuleHasThem) {
  compile(exportOf("tied_head.default.onnx"),
          sgd() + Words{"--devices", "2", "--random-strategy", "1"});
  train("tied_head", {"--steps", "4", "--no-decay", "1.weight"});
  expectExportIsPyTorchs("tied_head");
  compile(exportOf("tied_head.default.onnx"), {});
  succeed({"run", "out", "--weights", "ckpt", "--benchmark", "1"});
}

TEST_F(OnnxCommand, BatchNormsUseTheWholeBatchResumeAndEvaluateByTheirRunningStatistics) {
  const std::string module = "batch_norms_after_activations",
                    model = exportOf(module + ".default.onnx");
  compile(model, sgd() + Words{"--devices", "3", "--mode", "data-parallel", "--zero", "3"});
  train(module, {"--steps", "2"});
  compile(model, sgd() + Words{"--devices", "4", "--pipeline", "2", "--random-strategy", "2"});
  const Json evaluation =
      Json::parse(train(module, {"--steps", "4", "--resume", "ckpt", "--eval-data",
                                 exportOf(module + ".safetensors")}));
  EXPECT_NEAR(evaluation.at("eval_loss"), expectExportIsPyTorchs(module).at("eval_loss").real(0),
              1e-4);
}

TEST_F(OnnxCommand, RowsThatInteractAreNotRunABatchAtATime) {
  writeRows("three.safetensors", {1, 2, 3, 4, 5, 6});
  const auto expectRefused = [&](const std::string& rows, const std::string& nodes,
                                 const Words& dims) {
    SCOPED_TRACE(nodes);
    write("model.onnx",
          serialize({concat("(float[", rows, ", 2] x) => (float y) {", nodes, "}"), 17}));
    compile("model.onnx", dims);
    expectRefusal({"run", "out", "--inputs", "three.safetensors"}, {"compiled for", "rows"});
  };
  const std::string centres = "mean = ReduceMean<axes = [0]>(x) y = Sub(x, mean)";
  expectRefused("batch", centres, {"--dim", "batch=1"});
  expectRefused("1", centres, {});
  expectRefused("1",
                "all = Constant<value = int64[1] {-1}>() flat = Reshape(x, all) "
                "mean = ReduceMean(flat) y = Sub(x, mean)",
                {});
  expectRefused("batch",
                "size = Shape<end = 1>(x) four = Constant<value = int64[1] {4}>() "
                "most = Max(size, four) count = Cast<to = 1>(most) y = Mul(x, count)",
                {"--dim", "batch=2"});
  expectRefused("batch", "size = Shape<end = 1>(x) count = Cast<to = 1>(size) y = Div(x, count)",
                {"--dim", "batch=2"});
}

TEST_F(OnnxCommand, RowsThatOnlyPassThroughShapesAreRunABatchAtATime) {
  writeRows("three.safetensors", {1, 2, 3, 4, 5, 6});
  write("model.onnx", serialize({R"((float[batch, 2] x) => (float y) {
      shape = Shape(x) flat = Flatten<axis = 0>(x) twice = Add(flat, flat) y = Reshape(twice, shape) })"}));
  compile("model.onnx", {"--dim", "batch=1"});
  succeed({"run", "out", "--inputs", "three.safetensors", "--outputs", "y.safetensors"});
  EXPECT_THAT(readNamedTensors(at("y.safetensors")).at("y").reals(),
              Pointwise(DoubleNear(0), {2, 4, 6, 8, 10, 12}));
}

TEST_F(OnnxCommand, ABatchIsNotPaddedForAModelThatReadsItsSize) {
  writeRows("three.safetensors", {1, 2, 3, 4, 5, 6});
  write("model.onnx", serialize({R"((float[batch, 2] x) => (float y) <float[2] w = {1, 2}> {
      size = Shape<end = 1>(x) count = Cast<to = 1>(size) scaled = Div(x, count) y = Mul(scaled, w) })"}));
  compile("model.onnx", sgd() + Words{"--dim", "batch=2"});
  expectRefusal({"train", "out", "--data", "three.safetensors", "--steps", "2"},
                {"--last-batch drop"});
}

TEST_F(OnnxCommand, DoublesAreNarrowedOnlyOnRequest) {
  write(
      "differences.onnx",
      serialize({"(double[2] a, double[2] b) => (float y) { d = Sub(a, b) y = Cast<to = 1>(d) }"}));
  expectRefusal({"plan", "differences.onnx"}, {"Sub_d", "f64", "--dtype f32"});
  succeed({"plan", "differences.onnx", "--dtype", "f32"});
  write("stamps.onnx", serialize({"(double[2] a) => (int64 y) { y = Cast<to = 7>(a) }"}));
  expectRefusal({"plan", "stamps.onnx"}, {"f64"});
  write("stored.onnx", serialize({R"((double[2] x) => (float y) <double[2] w = {1, 2}> {
      a = Cast<to = 1>(x) b = Cast<to = 1>(w) y = Mul(a, b) })"}));
  succeed({"plan", "stored.onnx"});
}

TEST_F(OnnxCommand, AConvolutionTakesTuplesForItsInputOrForItsWindows) {
  write("m.onnx", serialize({R"((float[2, 4, 6, 6] x, float[4, 2, 3, 3] v, float[4, 4, 2, 2] w,
                                 float[2, 4, 1, 1] u) => (float y) {
      a = Conv<group = 2>(x, v) b = ConvTranspose<strides = [2, 2]>(a, w)
      c = Conv(b, w) y = Conv(c, u) })"}));
  const auto strategiesWith = [&](const Words& options) {
    std::map<std::string, std::string> strategies;
    const Json plan = Json::parse(succeed(Words{"plan", "m.onnx", "--json"} + options).out);
    for (const Json& op : plan.at("ops")) strategies[op.at("name")] = op.at("strategy").dump();
    return strategies;
  };
  const std::string file = inSource("tests/compiler/import/onnx/windows_strategy.json");
  for (const Words& options : {Words{"--load-strategy", file},
                               Words{"--devices=4", "--shard=Conv_a=((2,2,1,1,1,1,1),(2,1,1,1,1))",
                                     "--shard=ConvTranspose_b=((1,2,1,1),(2,2,1,1))",
                                     "--shard=Conv_y=((1,2,2,1,1,1),(1,2,1,1))"}}) {
    const auto strategies = strategiesWith(options);
    EXPECT_EQ(strategies.at("Conv_a"), "[[2,2,1,1,1],[2,1,1,1,1]]");
    EXPECT_EQ(strategies.at("ConvTranspose_b"), "[[1,2,1,1],[2,2,1,1]]");
    EXPECT_EQ(strategies.at("Conv_y"), "[[1,2,2,1],[1,2,1,1]]");
  }
  expectRefusal({"plan", "m.onnx", "--devices=4", "--shard=Conv_c=((1,1,4,1,1,1),(1,1,1,1))"},
                {"convolution needs it whole"});
}

TEST_F(OnnxCommand, ASavedStrategyKeepsWhatIsTrainable) {
  const std::string model = exportOf("position_table.traced.onnx");
  succeed(Words{"plan", model, "--trainable", "out.*", "--save-strategy", "plan"} + sgd());
  succeed({"strategy", "export", "plan", "--format", "json", "-o", "plan.json"});
  for (const char* file : {"plan", "plan.json"}) {
    const Json plan = Json::parse(succeed({"plan", model, "--load-strategy", file, "--json"}).out);
    EXPECT_EQ(plan.at("training").at("trainable"), Json({"out.*"}));
  }
}

}  // namespace
}  // namespace partita::testing
