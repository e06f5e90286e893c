// Attention's log-sum-exp is a value like any other.

#include <cmath>

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "ir/interpreter/interpreter.h"
#include "tests/backend/random_model.h"

namespace partita::testing {
namespace {

using ::testing::DoubleNear;

struct Model : RandomModel {
  // a: heads; b: queries; c: keys; d and e: widths. The log-sum-exp lies transposed.
  mlir::Operation* attend(mlir::Value query, mlir::Value key, mlir::Value value) {
    ir::TermBuilder::OpSpec spec{.result = {0, 1, 4},
                                 .axes = ir::Factors{1},
                                 .attributes = {b.attribute("scale", 0.5)},
                                 .sideResults = {{DType::F32, {1, 0}}}};
    b.addFlag(spec, "causal", true);
    const std::vector<ir::Term> operands = {
        {query, {0, 1, 3}}, {key, {0, 2, 3}}, {value, {0, 2, 4}}};
    return b.create<ir::AttentionOp>(operands, spec).value.getDefiningOp();
  }
};

TEST(LogSumExp, IsThatOfTheVisibleScores) {
  Model model;
  const auto column = [&](const std::vector<double>& values) {
    return model.b.constant(ir::Tensor::ofReals(DType::F32, {1, 2, 1}, values));
  };
  model.output(model.attend(column({2, 4}), column({1, 3}), column({0, 0}))->getResult(1));
  const ir::Tensor sums = ir::interpret(model.graph.module, {}).at("out0");
  EXPECT_THAT(sums.real(0), DoubleNear(1, 1e-6));
  EXPECT_THAT(sums.real(1), DoubleNear(std::log(std::exp(2) + std::exp(6)), 1e-6));
}

class SeveralResults : public OnTarget, public Model {};
INSTANTIATE_TEST_SUITE_P(Both, SeveralResults, OnTarget::both(), OnTarget::name);

TEST_P(SeveralResults, AreSplitAndReadByOtherOps) {
  mlir::Operation* op = attend(input({3, 5, 8}), input({3, 5, 8}), input({3, 5, 4}));
  output(op->getResult(0));
  output(times(op->getResult(1), input({5, 3})));
  ir::setMesh(graph.module, {{2}});
  ir::setStrategy(op, {{}, {0}, {}, {}, {}});
  EXPECT_TRUE(matchesInterpreter(graph.module, inputs, options()));
}

}  // namespace
}  // namespace partita::testing
