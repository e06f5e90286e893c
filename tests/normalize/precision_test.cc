#include <cfloat>

#include "tests/normalize/normalizing.h"

namespace partita::testing {
namespace {

TEST(Precision, NarrowsParametersAndActivationsButNotInputsOrOutputs) {
  Model m;
  const Value x = m.input({4, 3});
  const Value weight = m.parameter({3, 5});
  const Value product = m.builder.matmul(x, weight);
  m.output(m.add(product, m.builder.matmul(x, m.parameter({3, 5}))));
  ASSERT_TRUE(m.keepsValues({passes::setPrecisionPass(DType::BF16)}, 0.02));
  EXPECT_EQ(m.census(), (Census{{"cast", 1}, {"dot", 2}, {"add", 1}}));
  EXPECT_EQ(ir::dtypeOf(x), DType::F32);
  auto output = m.first<ir::OutputOp>();
  for (Value value :
       {weight, product, product.getDefiningOp()->getOperand(0), Value(output.getValue())}) {
    EXPECT_EQ(ir::dtypeOf(value), DType::BF16);
  }
  EXPECT_EQ(output.getFileType(), "f32");
}

TEST(Precision, ChangesNothingForF32) {
  Model m;
  m.output(m.builder.matmul(m.builder.cast(m.input({4, 3}), DType::F16), m.parameter({3, 5})));
  const std::string before = m.text();
  passes::runPasses(m.module, {passes::setPrecisionPass(DType::F32)});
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

}  // namespace
}  // namespace partita::testing
