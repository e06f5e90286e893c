#include <cfloat>

#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

mlir::PassAllocatorFunction settingPrecision(DType type) {
  return [type] { return passes::createSetPrecision({type}); };
}

TEST(Precision, NarrowsParametersAndActivationsButNotInputsOrOutputs) {
  Model m;
  const Value x = m.input({4, 3});
  const Value weight = m.parameter({3, 5});
  const Value product = m.builder.matmul(x, weight);
  m.output(m.add(product, m.builder.matmul(x, m.parameter({3, 5}))));
  ASSERT_TRUE(m.keepsValues({settingPrecision(DType::BF16)}, 0.02));
  EXPECT_EQ(m.census(), (Census{{"cast", 1}, {"dot", 2}, {"add", 1}}));
  EXPECT_EQ(ir::dtypeOf(x), DType::F32);
  auto output = m.first<ir::OutputOp>();
  for (Value value :
       {weight, product, product.getDefiningOp()->getOperand(0), Value(output.getValue())}) {
    EXPECT_EQ(ir::dtypeOf(value), DType::BF16);
  }
  EXPECT_EQ(output.getFileType(), DType::F32);
}

TEST(Precision, ChangesNothingForF32) {
  Model m;
  m.output(m.builder.matmul(m.builder.cast(m.input({4, 3}), DType::F16), m.parameter({3, 5})));
  const std::string before = m.text();
  passes::runPasses(m.module, {settingPrecision(DType::F32)});
  EXPECT_EQ(m.text(), before);
}

TEST(Precision, KeepsTheAnglesOfFarPositions) {
  Model m;
  const Value positions = m.builder.cast(m.input({6, 1}, DType::I64, 5000), DType::F32);
  m.output(m.apply(Function::Sin, {m.builder.matmul(positions, m.parameter({1, 4}))}));
  EXPECT_TRUE(m.normalizes({.dtype = DType::BF16}, 0.01));
}

TEST(Precision, KeepsIntegersThatPassThroughFloats) {
  Model m;
  const Value ids = m.builder.input("ids", {3}, DType::F32);
  m.given["ids"] = ir::Tensor::ofReals(DType::F32, {3}, {257, 1001, 30001});
  m.output(m.builder.cast(m.apply(Function::Floor, {m.add(ids, m.real(2))}), DType::I64));
  m.output(m.add(m.builder.cast(m.input({8}, DType::I64, 5000), DType::F32), m.real(3)));
  EXPECT_TRUE(m.normalizes({.dtype = DType::BF16}, 0));
}

TEST(Precision, KeepsHugeAndTinyConstantsInF16) {
  Model m;
  const Value x = m.input({2, 4});
  const Value none = m.apply(Function::Less, {x, m.real(-3)});
  const Value masked = m.apply(Function::Select, {none, x, m.real(-FLT_MAX)});
  m.output(m.sub(masked, m.reduce(ir::Combiner::Max, masked, 1)));
  const Value zero = m.sub(x, x);
  m.output(m.div(zero, m.apply(Function::Max, {zero, m.real(1e-12)})));
  EXPECT_TRUE(m.normalizes({.dtype = DType::F16}, 0));
}

// Of the row [300, 400], whose squares are beyond f16. It comes from a product, and so is f16.
TEST(Precision, KeepsWhatFeedsASumOrARootInRange) {
  using Formula = std::function<Value(Model&, Value)>;
  const auto sum = [](Model& m, Value x) { return m.reduce(ir::Combiner::Sum, x, 1); };
  const auto root = [](Model& m, Value x) { return m.apply(Function::Sqrt, {x}); };
  const std::pair<Formula, std::vector<double>> kCases[] = {
      {[&](Model& m, Value x) { return m.div(x, root(m, sum(m, m.mul(x, x)))); }, {0.6, 0.8}},
      {[](Model& m, Value x) { return m.mean(m.apply(Function::Pow, {x, m.real(2)}), 1); },
       {125000}},
      {[&](Model& m, Value x) { return root(m, m.builder.dot("ij,ij->i", x, x)); }, {500}},
      {[&](Model& m, Value x) { return root(m, m.add(m.mul(x, x), m.mul(x, x))); }, {424.3, 565.7}},
      {[](Model& m, Value x) { return m.builder.cumsum(m.mul(x, x), 1); }, {90000, 250000}},
      {[](Model& m, Value x) {
         const Value power = m.apply(Function::Exp, {m.div(x, m.real(10))});
         return m.apply(Function::Log, {m.add(power, m.real(1))});
       },
       {30, 40}},
      {[](Model& m, Value x) {
         return m.apply(Function::Log, {m.builder.softmax(m.div(x, m.real(4)), {1})});
       },
       {-25, 0}}};
  for (const auto& [formula, expected] : kCases) {
    Model m;
    const Value x = m.input({1, 2}), identity = m.parameter({2, 2});
    m.given["x0"] = ir::Tensor::ofReals(DType::F32, {1, 2}, {300, 400});
    m.given["w1"] = ir::Tensor::ofReals(DType::F32, {2, 2}, {1, 0, 0, 1});
    m.output(formula(m, m.builder.matmul(x, identity)));
    m.normalize({.dtype = DType::F16});
    const std::vector<double> have = ir::interpret(m.module, m.given).at("y0").reals();
    ASSERT_EQ(have.size(), expected.size());
    for (auto [got, wanted] : llvm::zip(have, expected)) {
      EXPECT_NEAR(got, wanted, 1e-3 * std::fabs(expected[0]) + 1e-3 * wanted) << m.text();
    }
  }
}

TEST(Precision, LeavesWhatCannotOutgrowItNarrowBeforeAPool) {
  Model m;
  const Value product = m.builder.matmul(m.input({4, 3}), m.parameter({3, 5}));
  const Value active = m.apply(Function::Relu, {m.add(product, m.parameter({5}))});
  m.output(m.mean(active, 0));
  ASSERT_TRUE(m.keepsValues({settingPrecision(DType::BF16)}, 0.02));
  EXPECT_EQ(ir::dtypeOf(product), DType::BF16);
  EXPECT_EQ(ir::dtypeOf(active), DType::BF16);
}

}  // namespace
}  // namespace partita::testing
