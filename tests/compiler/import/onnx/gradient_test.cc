// Nodes that become several ops have PyTorch's gradients, even where a branch that is not chosen
// is infinite or NaN.

#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

class OnnxGradient : public OnnxTest {
 protected:
  // Of the mean of (y - 1)^2, for a y of `outputs` elements.
  std::vector<double> gradientAt(const std::vector<double>& x, int64_t outputs,
                                 const ModelText& text) {
    const TrainingJob job{.optimizer = Optimizer::None};
    options.training = job;
    import(text);
    passes::attachLoss(graph->module, job);
    passes::runPasses(graph->module, passes::normalizePasses({}));
    passes::buildTrainingStep(graph->module, job);
    const ir::NamedTensors inputs = {
        {"x", ir::Tensor::ofReals(DType::F32, {std::ssize(x)}, x)},
        {training::kLabels, ir::Tensor::ofReals(DType::F32, {outputs}, std::vector(outputs, 1.0))}};
    return ir::interpret(graph->module, inputs).at("gradient/x").reals();
  }
};

TEST_F(OnnxGradient, OfEluWhereItsPowerWouldOverflow) {
  EXPECT_THAT(gradientAt({101, -1}, 2, {"(float[2] x) => (float y) { y = Elu(x) }"}),
              Pointwise(DoubleNear(1e-4), {100.0, (std::exp(-1) - 2) * std::exp(-1)}));
}

TEST_F(OnnxGradient, OfLeakyReluAtZeroIsItsSlope) {
  EXPECT_THAT(
      gradientAt({0, 3}, 2, {"(float[2] x) => (float y) { y = LeakyRelu<alpha = 0.25>(x) }"}),
      Pointwise(DoubleNear(1e-6), {-0.25, 2.0}));
}

TEST_F(OnnxGradient, OfTheLengthOfAZeroVectorIsZero) {
  EXPECT_THAT(gradientAt({0, 0, 3, 4}, 2,
                         {"(float[2, 2] x) => (float y) { y = ReduceL2<axes = [1]>(x) }", 17}),
              Pointwise(DoubleNear(1e-5), {0.0, 0.0, 4 * 0.6, 4 * 0.8}));
}

// The first query sees nothing and gives 0; the second sees only itself and gives its value.
TEST_F(OnnxGradient, OfCappedAttentionWithAQueryThatSeesNoKey) {
  EXPECT_THAT(gradientAt({2, 3}, 2,
                         {R"((float[1, 1, 2, 1] x) => (float y) {
                               seen = Constant<value = float[2, 2] {0, 0, 0, 1}>()
                               mask = Log(seen)
                               y = Attention<softcap = 5.0>(x, x, x, mask) })",
                          23}),
              Pointwise(DoubleNear(1e-5), {0.0, 2.0}));
}

// The values are those of PyTorch's functions of the same names.
class OnImage : public OnnxGradient {
 protected:
  void expect(const std::string& nodes, const Shape& shape, const std::vector<double>& y,
              const std::vector<double>& gradient) {
    const std::vector<double> x = {1, 2, 2, 0, -1, 3, 2, 2, 1, 0, -2, 1, 4, 1, 1, 2, 0, -3};
    const ModelText text{
        "(float[1, 2, 3, 3] x) => (float y) <float[2, 1, 2, 2] w = {1, -1, 0.5, 2, 0, 1, -2, 1},"
        "float[2] bias = {10, 20}, float[2] scale = {2, 3}, float[2] shift = {0.5, 0},"
        "float[2] mean = {1, -1}, float[2] variance = {4, 0.25}> {" +
        nodes + "}"};
    import(text);
    EXPECT_TRUE(gives(shape, y, {{"x", ir::Tensor::ofReals(DType::F32, {1, 2, 3, 3}, x)}}));
    EXPECT_THAT(gradientAt(x, std::ssize(y), text), Pointwise(DoubleNear(2e-5), gradient));
  }
};

TEST_F(OnImage, AConvolutionInGroups) {
  expect("y = Conv<group = 2, strides = [2, 1], pads = [1, 1, 0, 0]>(x, w, bias)", {1, 2, 2, 3},
         {12, 14.5, 15, 14, 16, 9, 20, 18, 25, 26, 17, 18},
         {4.79167, 5.66667, 4.66667, 0.33333, -1.16667, -1.33333, 5.58333, 5.66667, 2.66667, -2.5,
          -5.16667, 4, 4.16667, 2.66667, 2.83333, -1.16667, -3, 2.83333});
}

TEST_F(OnImage, ATransposedConvolution) {
  expect("y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)", {1, 1, 4, 4},
         {2, 5, 2, -1, 4, -1, 2, 3, 4, -2.5, -1, -0.5, 0, 2, -2, 1},
         {0.25, 0.5, -0.125, 0.375, -1.09375, 0.15625, 0.125, 0.5, 0, 0.125, -0.875, 0.5, 0.75,
          0.75, 0.375, -0.125, -0.375, 0});
}

TEST_F(OnImage, AMaxPoolGivesItsGradientToTheFirstOfTies) {
  expect("y = MaxPool<kernel_shape = [2, 2]>(x)", {1, 2, 2, 2}, {2, 3, 2, 3, 4, 1, 4, 1},
         {0, 0.25, 0, 0, 0, 1, 0.25, 0, 0, 0, 0, 0, 1.5, 0, 0, 0, 0, 0});
}

TEST_F(OnImage, AnAveragePoolDoesNotCountPadding) {
  expect("y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
         {1, 2, 2, 2}, {0.5, 1.5, 0.75, 1.25, 0.75, 0.25, 1.75, -0.25},
         {-0.03125, 0, 0.03125, -0.04688, 0, 0.04688, -0.01562, 0, 0.01562, -0.01562, -0.0625,
          -0.04688, 0.03125, -0.09375, -0.125, 0.04688, -0.03125, -0.07812});
}

TEST_F(OnImage, ABatchNormDoesNotTrainItsStatistics) {
  expect("y = BatchNormalization<epsilon = 0.0>(x, scale, shift, mean, variance)", {1, 2, 3, 3},
         {0.5, 1.5, 1.5, -0.5, -1.5, 2.5, 1.5, 1.5, 0.5, 6, -6, 12, 30, 12, 12, 18, 6, -12},
         {-0.05556, 0.05556, 0.05556, -0.16667, -0.27778, 0.16667, 0.05556, 0.05556, -0.05556,
          3.33333, -4.66667, 7.33333, 19.33333, 7.33333, 7.33333, 11.33333, 3.33333, -8.66667});
  EXPECT_NO_THROW(opNamed("gradient/scale"));
  EXPECT_ANY_THROW(opNamed("gradient/mean"));
  EXPECT_ANY_THROW(opNamed("gradient/variance"));
}

}  // namespace
}  // namespace partita::testing
