// Nodes that become several ops have PyTorch's gradients, even where a branch that is not chosen
// is infinite or NaN.

#include "passes/train/train.h"
#include "tests/onnx/models.h"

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

}  // namespace
}  // namespace partita::testing
