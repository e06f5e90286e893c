// Gradients at bounds, ties and zeros. The expected values are PyTorch 2.16's, for the functions
// that its exporters write as these nodes.

#include "base/support/error.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/compiler/import/onnx/models.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

class Kinks : public OnnxTest {
 protected:
  // Of the sum of y, through MSE against labels below it.
  void expectSlopes(const std::string& nodes, const std::vector<double>& x,
                    const std::vector<double>& slopes, const std::string& extra = "") {
    SCOPED_TRACE(nodes + extra);
    options.training = gradientJob();
    import({concat("(float[", x.size(), "] x) => (float y) {",
                   " zero = Constant<value = float {0}>() one = Constant<value = float {1}>() ",
                   nodes, "}"),
            17, extra});
    ir::NamedTensors inputs = {{"x", ir::Tensor::ofReals(DType::F32, {std::ssize(x)}, x)}};
    ir::Tensor& labels = inputs[training::kLabels] = ir::interpret(graph->module, inputs).at("y");
    for (int64_t at = 0; at < labels.size(); ++at) {
      labels.setReal(at, labels.real(at) - 0.5 * labels.size());
    }
    passes::attachLoss(graph->module, gradientJob());
    passes::runPasses(graph->module, passes::normalizePasses({}));
    passes::buildTrainingStep(graph->module, gradientJob());
    EXPECT_THAT(ir::interpret(graph->module, inputs).at("gradient/x").reals(),
                ::testing::Pointwise(::testing::DoubleNear(1e-5), slopes));
  }

  // ONNX's syntax cannot name a node. A second operand is 0.
  void expectSlopesOfNamed(const std::string& name, const std::string& op,
                           const std::vector<double>& x, const std::vector<double>& slopes) {
    expectSlopes("", x, slopes,
                 concat("graph { node { name: '", name, "' op_type: '", op, "' input: 'x'",
                        op.starts_with("Reduce") ? "" : " input: 'zero'", " output: 'y' } }"));
  }
};

TEST_F(Kinks, AClampHasNoSlopeAtItsBounds) {
  expectSlopes("y = Clip(x, zero, one)", {-1, 0, 0.5, 1, 2}, {0, 0, 1, 0, 0});
  expectSlopes("y = Clip(x, zero)", {0, 1}, {0, 1});
  expectSlopesOfNamed("node_clamp_1", "Max", {0, 1}, {0, 1});
  expectSlopesOfNamed("node_clamp_max", "Min", {-1, 0}, {1, 0});
}

TEST_F(Kinks, AMaximumOfTwoSharesItsSlopeEvenBesideAnEqualClamp) {
  expectSlopes("y = Max(x, zero)", {0, 1}, {0.5, 1});
  expectSlopes("a = Max(x, zero) b = Clip(x, zero) y = Add(a, b)", {0, 1}, {0.5, 2});
}

TEST_F(Kinks, OfHardActivations) {
  expectSlopes("y = HardSigmoid<alpha = 0.16666667>(x)", {-3, 3, 0}, {0, 0, 1.0 / 6});
  expectSlopes("y = HardSwish(x)", {-3, 3, 0}, {0, 1, 0.5});
  expectSlopes("y = Shrink<bias = 0.5>(x)", {-0.5, 0.5, 1}, {0, 0, 1});
  expectSlopes("y = ThresholdedRelu(x)", {1, 2}, {0, 1});
  expectSlopes("y = Abs(x)", {0, -1}, {0, -1});
}

TEST_F(Kinks, OfExponentialActivations) {
  expectSlopes("y = Elu<alpha = 2.0>(x)", {0, 1}, {2, 1});
  expectSlopes("y = Selu(x)", {0, 1}, {1.758099, 1.050701});
  expectSlopes("y = Celu<alpha = 2.0>(x)", {0, 1}, {1, 1});
  expectSlopes("y = Softplus(x)", {100, -100}, {1, 0});
}

TEST_F(Kinks, AMaximumAlongADimensionPicksTheFirstOfTies) {
  expectSlopesOfNamed("node_max_2__0", "ReduceMax", {0, 1, 1}, {0, 1, 0});
  expectSlopesOfNamed("node_min_1__0", "ReduceMin", {2, 1, 1}, {0, 1, 0});
  expectSlopesOfNamed("node_max_1", "ReduceMax", {0, 1, 1}, {0, 0.5, 0.5});
}

TEST_F(Kinks, NormsAndDeviationsHaveNoSlopeAtZero) {
  expectSlopes("m = ReduceMean(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s) y = Sqrt(v)",
               {1, 1}, {0, 0});
  expectSlopes("y = LpNormalization(x)", {0, 0}, {0, 0});
  const std::string cubicNorm =
      "p = Constant<value = float {3}>() q = Div(one, p) a = Abs(x) c = Pow(a, p) "
      "s = ReduceSum(c) y = Pow(s, q)";
  expectSlopes(cubicNorm, {0, 0}, {0, 0});
  expectSlopes(cubicNorm, {0, 2}, {0, 1});
}

}  // namespace
}  // namespace partita::testing
