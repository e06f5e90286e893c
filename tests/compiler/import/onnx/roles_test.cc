// Which tensors are trained in files that record no roles.

#include "tests/compiler/import/onnx/training.h"

namespace partita::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using ::testing::UnorderedElementsAre;

class Roles : public OnnxTraining {
 protected:
  std::filesystem::path file(const ModelText& text) { return write("model.onnx", serialize(text)); }
  // One step with the rate 0.25, on the row (1, 2) and the label 0.
  void stepOnce() {
    step({{"x", ir::Tensor::ofReals(DType::F32, {1, 2}, {1, 2})},
          {training::kLabels, ir::Tensor::ofReals(DType::F32, {1, 1}, {0})}},
         0.25);
  }
};

// y = 1 * 1 + 2 * 0.5 + 1 = 3, so the loss's slope is 6.
void expectMoved(const ir::NamedTensors& state) {
  EXPECT_THAT(state.at("w").reals(), Pointwise(DoubleNear(1e-6), {1 - 1.5, 0.5 - 3}));
  EXPECT_THAT(state.at("b").reals(), Pointwise(DoubleNear(1e-6), {1 - 1.5}));
}

TEST_F(Roles, WeightsInConstantNodesAreTrained) {
  startTraining(file({R"((float[1, 2] x) => (float[1, 1] y) {
                           w = Constant<value = float[2, 1] {1, 0.5}>()
                           b = Constant<value = float[1] {1}>()
                           one = Constant<value = float {1}>()
                           product = MatMul(x, w)
                           sum = Add(product, b)
                           y = Mul(sum, one) })"}));
  EXPECT_THAT(trainedNames(), UnorderedElementsAre("w", "b"));
  stepOnce();
  expectMoved(state);
}

TEST_F(Roles, HalvesThatAreListedAsIntegersAreTrained) {
  startTraining(file({.graph = R"((float[1, 2] x) => (float[1, 1] y) <float[1] b = {1}> {
                                    wide = Cast<to = 1>(w)
                                    y = Gemm(x, wide, b) })",
                      .extra = R"(graph { initializer {
                                    name: "w" dims: [2, 1] data_type: 10 int32_data: [15360, 14336] }})"}));
  stepOnce();
  expectMoved(state);
}

constexpr const char* kScaled = R"((float[1, 2] x) => (float[1, 1] y)
    <float[2, 1] w = {1, 2}, float gain = {3}, float two = {2}, float[2] offsets = {1, 2},
     float[2] mask = {0, -10000}> {
      moved = Sub(x, offsets)
      squares = Pow(moved, two)
      scores = Add(squares, mask)
      product = MatMul(scores, w)
      y = Mul(product, gain) })";

TEST_F(Roles, WithoutAnExporterInitializersAreParametersButForExponentsAndMasks) {
  startTraining(file({kScaled}));
  EXPECT_THAT(trainedNames(), UnorderedElementsAre("w", "gain", "offsets"));
}

TEST_F(Roles, AnotherExportersTableIsUnsettled) {
  EXPECT_THAT(refusalToTrain(file({.graph = kScaled, .extra = R"(producer_name: "tf2onnx")"})),
              mentions("offsets [2]", "--trainable", "--freeze"));
}

TEST_F(Roles, TrainableMustMatch) {
  job.trainable = {"v*"};
  EXPECT_THAT(refusalToTrain(file({kScaled})), mentions("--trainable v*: matches no parameter"));
}

// Of (1, 3): the mean is 2 and the biased variance 1, which ONNX records.
TEST_F(Roles, ABatchNormThatIsCalledTwiceIsUpdatedTwice) {
  startTraining(file({R"((float[2, 1] x) => (float[2, 1] y)
      <float[1] scale = {1}, float[1] shift = {0}, float[1] mean = {0}, float[1] var = {5}> {
        a, m1, v1 = BatchNormalization<training_mode = 1, momentum = 0.5>(x, scale, shift, mean, var)
        b, m2, v2 = BatchNormalization<training_mode = 1, momentum = 0.5>(x, scale, shift, mean, var)
        y = Add(a, b) })"}));
  const ir::Tensor rows = ir::Tensor::ofReals(DType::F32, {2, 1}, {1, 3});
  step({{"x", rows}, {training::kLabels, rows}}, 0);
  EXPECT_EQ(state.at("mean").real(0), 1.5);
  EXPECT_EQ(state.at("var").real(0), 2);
}

// (1, 3) becomes (-1, 1), whose squared errors against (1, 3) are both 4.
TEST_F(Roles, ABatchNormMayKeepNoStatistics) {
  startTraining(
      file({R"((float[2, 1] x) => (float[2, 1] y) <float[1] scale = {1}, float[1] shift = {0}> {
        mean = ReduceMean<axes = [0], keepdims = 0>(x)
        y, m, v = BatchNormalization<training_mode = 1, epsilon = 0.0>(x, scale, shift, mean, mean) })",
            17}));
  const ir::Tensor rows = ir::Tensor::ofReals(DType::F32, {2, 1}, {1, 3});
  step({{"x", rows}, {training::kLabels, rows}}, 0);
  EXPECT_NEAR(state.at(training::kLoss).real(0), 4, 1e-5);
}

// ONNX Runtime's results.
TEST_F(OnnxTest, APoolsOnlyWindowMayOverhang) {
  const auto expectPools = [&](const std::string& node, int opset, double want) {
    import({"(float[1, 1, 3] x) => (float y) { y = " + node + "(x) }", opset});
    EXPECT_TRUE(
        gives({1, 1, 1}, {want}, {{"x", ir::Tensor::ofReals(DType::F32, {1, 1, 3}, {1, 2, 6})}}))
        << node;
  };
  expectPools("AveragePool<kernel_shape = [4], strides = [2]>", 19, 3);
  expectPools("AveragePool<kernel_shape = [4], strides = [4], ceil_mode = 1>", 19, 3);
  expectPools("MaxPool<kernel_shape = [5], strides = [5]>", 19, 6);
  const std::string padded =
      "AveragePool<kernel_shape = [5], strides = [3], pads = [1, 0], count_include_pad = 1>";
  expectPools(padded, 19, 2.25);
  expectPools(padded, 17, 1.8);
  EXPECT_THAT(refusalOf({"(float[1, 1, 3] x) => (float y) { y = MaxPool<kernel_shape = [5]>(x) }"}),
              mentions("does not fit"));
}

}  // namespace
}  // namespace partita::testing
