#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {

Value Model::input(const Shape& shape, DType type, int64_t limit) {
  const std::string name = concat("x", given.size());
  given[name] = randomTensor(type, shape, random, limit);
  return builder.input(name, shape, type);
}

Value Model::parameter(const Shape& shape) {
  const std::string name = concat("w", given.size());
  given[name] = randomTensor(DType::F32, shape, random);
  return builder.parameter({.name = name, .shape = shape});
}

Value Model::integers(const Shape& shape, const std::vector<int64_t>& values) {
  return builder.constant(ir::Tensor::ofIntegers(DType::I64, shape, values));
}

Value Model::apply(Function function, const std::vector<Value>& operands) {
  return builder.elementwise(function, operands);
}

Value Model::reduce(ir::Combiner combiner, Value x, int64_t dim) {
  Shape kept = ir::shapeOf(x);
  kept[dim] = 1;
  return builder.reshape(builder.reduce(combiner, x, {dim}), kept);
}

Value Model::mean(Value x, int64_t dim) {
  return div(reduce(ir::Combiner::Sum, x, dim), real(ir::shapeOf(x)[dim]));
}

void Model::output(Value value) {
  builder.output(concat("y", outputs++), value, ir::dtypeOf(value));
}

::testing::AssertionResult Model::keepsValues(const passes::PassList& passes, double tolerance) {
  const ir::NamedTensors before = ir::interpret(module, given);
  passes::runPasses(module, passes);
  ::testing::AssertionResult result = areClose(ir::interpret(module, given), before, tolerance);
  return result ? result : result << " in\n" << text();
}

::testing::AssertionResult Model::normalizes(const passes::NormalizeOptions& options,
                                             double tolerance) {
  return keepsValues(passes::normalizePasses(options), tolerance);
}

void Model::normalize(const passes::NormalizeOptions& options) {
  passes::runPasses(module, passes::normalizePasses(options));
}

std::string Model::refusal() {
  try {
    normalize();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::Refused) return error.what();
  }
  return "";
}

Census Model::census() const {
  Census census;
  for (mlir::Operation& op : ir::bodyOf(module)) {
    if (llvm::isa<ir::FactorOp>(op)) ++census[ir::kindOf(&op)];
  }
  return census;
}

std::string Model::text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, mlir::OpPrintingFlags().elideLargeElementsAttrs());
  return text;
}

mlir::Operation* Model::named(const std::string& name) const {
  for (mlir::Operation& op : ir::bodyOf(module)) {
    if (ir::nameOf(&op) == name) return &op;
  }
  return nullptr;
}

std::vector<Shape> declaredShapesOf(mlir::Operation* op) {
  const ir::FactorRule rule = ir::plainRule(op);
  std::vector<Shape> shapes;
  for (const std::vector<ir::Factors>& dims : ir::declaredDimsOf(op)) {
    Shape& shape = shapes.emplace_back();
    for (const ir::Factors& dim : dims) shape.push_back(rule.sizeOf(dim));
  }
  return shapes;
}

std::vector<std::vector<std::string>> blocksOf(mlir::ModuleOp graph) {
  std::vector<std::vector<std::string>> blocks;
  std::optional<int64_t> previous;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    const std::optional<int64_t> block = ir::blockOf(&op);
    if (block && block != previous) {
      EXPECT_EQ(*block, blocks.size());
      EXPECT_EQ(previous.has_value(), *block > 0);
      blocks.emplace_back();
    }
    if (block) blocks.back().push_back(ir::kindOf(&op));
    previous = block;
  }
  return blocks;
}

}  // namespace partita::testing
