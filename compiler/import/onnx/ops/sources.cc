// Ops whose results follow from shapes and positions. Large ones stay iotas and broadcasts.

#include <cmath>
#include <numbers>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

Array floats(Call& call, const Shape& shape, const std::vector<double>& values) {
  return Array::of(call.builder(), DType::F32, ir::Tensor::ofReals(DType::F32, shape, values));
}

Array constant(Call& call) {
  if (const auto* stored = call.find<StoredArray>("value")) return call.constant(*stored);
  if (const auto* one = call.find<int64_t>("value_int"))
    return integers(call.builder(), {}, {*one});
  if (const auto* one = call.find<double>("value_float")) return floats(call, {}, {*one});
  if (const auto* list = call.find<Dims>("value_ints")) {
    return integers(call.builder(), {std::ssize(*list)}, *list);
  }
  if (const auto* list = call.find<std::vector<double>>("value_floats")) {
    return floats(call, {std::ssize(*list)}, *list);
  }
  refuse("only dense numbers are supported, not strings or sparse tensors");
}

Array constantOfShape(Call& call) {
  const auto* stored = call.find<StoredArray>("value");
  const Array value = stored != nullptr ? call.constant(*stored) : floats(call, {}, {0});
  const ir::Tensor one = call.known().require(reshape(value, {}), "the value");
  return broadcast(Array::of(call.builder(), value.type, one), checkedShape(call.integersOf(0)));
}

Array shape(Call& call) {
  const Array x = call.operand(0);
  const auto bound = [&](int64_t dim) {
    return x.shape.begin() + std::clamp<int64_t>(dim < 0 ? dim + x.rank() : dim, 0, x.rank());
  };
  const auto start = bound(call.integer("start", 0));
  const Dims sizes(start, std::max(start, bound(call.integer("end", x.rank()))));
  return integers(call.builder(), {std::ssize(sizes)}, sizes);
}

Array size(Call& call) { return integers(call.builder(), {}, {call.operand(0).size()}); }

int64_t countOfRange(DType type, const ir::Tensor& start, const ir::Tensor& limit,
                     const ir::Tensor& delta) {
  if (delta.real(0) == 0) refuse("the step is 0");
  constexpr auto kTooMany = static_cast<double>(int64_t{1} << 60);
  if (!isFloat(type)) {
    const __int128_t step = delta.integer(0);
    const __int128_t span = __int128_t{limit.integer(0)} - start.integer(0);
    return std::clamp<__int128_t>((span + step + (step > 0 ? -1 : 1)) / step, 0, kTooMany);
  }
  for (const ir::Tensor* operand : {&start, &limit, &delta}) {
    const double value = operand->real(0);
    // Doubles are held as f32, and that rounding could change the count.
    if (!std::isfinite(value) || (type == DType::F64 && value != std::trunc(value))) {
      refuse("cannot count a range of ", nameOf(type), " with the operand ", value);
    }
  }
  const auto span = static_cast<float>(limit.real(0) - start.real(0));
  return std::clamp(std::ceil(span / delta.real(0)), 0.0, kTooMany);
}

Array range(Call& call) {
  call.acceptPrecision("stash_type");
  const DType type = call.operand(0).type;
  const ir::Tensor start = call.scalarOf(0);
  const ir::Tensor delta = call.scalarOf(2);
  const int64_t count = countOfRange(type, start, call.scalarOf(1), delta);
  Array steps = cast(positions(call.builder(), count), isFloat(type) ? DType::F32 : type);
  if (delta.real(0) != 1) steps = steps * reshape(call.operand(2), {});
  if (start.real(0) != 0) steps = steps + reshape(call.operand(0), {});
  steps.type = type;
  return steps;
}

// For the last two dimensions: each row's index plus `offset`, and each column's.
std::pair<Array, Array> diagonalAndColumn(const Array& x, const std::optional<Array>& offset) {
  const Array row = positions(*x.builder, x.shape[x.dim(-2)], 1);
  return {offset ? row + *offset : row, positions(*x.builder, x.shape.back())};
}

Array eyeLike(Call& call) {
  Array x = call.operand(0);
  if (x.rank() != 2) refuse("needs a matrix, not the shape ", toString(x.shape));
  if (const auto* type = call.find<int64_t>("dtype")) x.type = elementTypeOf(*type);
  const auto [diagonal, column] =
      diagonalAndColumn(x, integers(call.builder(), {}, {call.integer("k", 0)}));
  return where(apply(Function::Equal, {diagonal, column}), x.scalar(1), x.scalar(0));
}

Array trilu(Call& call) {
  const Array x = call.operand(0);
  std::optional<Array> offset;
  if (call.has(1)) {
    // Beyond the matrix all offsets are alike, and the largest would overflow.
    const Array k = reshape(call.operand(1), {});
    offset = apply(Function::Min, {k, k.scalar(x.shape[x.dim(-1)])});
  }
  const auto [diagonal, column] = diagonalAndColumn(x, offset);
  return where(call.flag("upper", true) ? diagonal <= column : column <= diagonal, x, x.scalar(0));
}

Array oneHot(Call& call) {
  const Array indices = cast(call.operand(0), DType::I64);
  const int64_t depth = call.scalarOf(1).integer(0);
  const Array values = reshape(call.operand(2), {2});
  const int64_t dim = checkedDim(call.integer("axis", -1), indices.rank() + 1);
  const Array counted = where(indices < indices.scalar(0), plus(indices, depth), indices);
  const Array isHot =
      apply(Function::Equal,
            {unsqueeze(counted, {dim}), positions(call.builder(), depth, indices.rank() - dim)});
  // Off and on are no weights, even where an initializer holds them.
  const Array pair = values.value.getDefiningOp<ir::ParameterOp>()
                         ? Array::of(call.builder(), values.type, call.valueOf(2))
                         : values;
  return where(isHot, element(pair, 0, 1), element(pair, 0, 0));
}

// The sum of weights[k] * cos(k * angle), where the angle goes round once.
Array cosineWindow(Call& call, const std::vector<double>& weights) {
  const int64_t size = call.scalarOf(0).integer(0);
  const double period = static_cast<double>(size) - (call.flag("periodic", true) ? 0 : 1);
  const Array angle =
      cast(positions(call.builder(), size), DType::F32) * (2 * std::numbers::pi / period);
  Array sum = angle.scalar(weights.front());
  for (size_t k = 1; k < weights.size(); ++k)
    sum = sum + apply(Function::Cos, {angle * k}) * weights[k];
  return cast(sum, elementTypeOf(call.integer("output_datatype", 1)));
}

Array hannWindow(Call& call) { return cosineWindow(call, {0.5, -0.5}); }

Array hammingWindow(Call& call) {
  const double alpha = call.opset() < 29 ? 25.0 / 46 : 0.54;
  return cosineWindow(call, {call.real("alpha", alpha), -call.real("beta", 1 - alpha)});
}

Array blackmanWindow(Call& call) { return cosineWindow(call, {0.42, -0.5, 0.08}); }

}  // namespace

Translations sourceOps() {
  return {{"Constant", constant},
          {"ConstantOfShape", constantOfShape},
          {"Shape", shape},
          {"Size", size},
          {"Range", range},
          {"EyeLike", eyeLike},
          {"Trilu", trilu},
          {"OneHot", oneHot},
          {"HannWindow", hannWindow},
          {"HammingWindow", hammingWindow},
          {"BlackmanWindow", blackmanWindow}};
}

}  // namespace partita::onnx_import
