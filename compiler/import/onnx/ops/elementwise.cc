// Arithmetic, comparisons, logic, activations and casts.

#include <cmath>

#include "base/support/text.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/functions.h"

namespace partita::onnx_import {
namespace {

template <Function function>
Array unary(Call& call) {
  return apply(function, {call.operand(0)});
}

template <Function function>
Array binary(Call& call) {
  return apply(function, {call.operand(0), call.operand(1)});
}

// a > b is b < a, but users' tuples keep the node's order.
template <Function function>
Array mirrored(Call& call) {
  const Array result = apply(function, {call.operand(1), call.operand(0)});
  if (!result.isEmpty()) {
    const ir::DeclaredDims declared = ir::declaredDimsOf(result.value.getDefiningOp());
    ir::setDeclaredDims(result.value.getDefiningOp(), {declared[1], declared[0]});
  }
  return result;
}

template <Function function>
Array variadic(Call& call) {
  const std::vector<Array> operands = call.operands();
  Array total = operands.front();
  for (const Array& next : llvm::drop_begin(operands)) total = apply(function, {total, next});
  return total;
}

Array mean(Call& call) {
  const Array sum = call.main(variadic<Function::Add>(call));
  return sum / sum.scalar(call.operands().size());
}

Array reciprocal(Call& call) {
  const Array x = call.operand(0);
  const Array result = x.scalar(1) / x;
  if (!result.isEmpty()) {
    mlir::Operation* op = result.value.getDefiningOp();
    ir::setDeclaredDims(op, {ir::declaredDimsOf(op).back()});
  }
  return result;
}

Array power(Call& call) {
  const Array base = call.operand(0);
  const Array exponent = call.operand(1);
  if (isFloat(base.type)) return apply(Function::Pow, {base, cast(exponent, DType::F32)});
  if (isFloat(exponent.type)) {
    // A power in f32 would lose the low digits of an integer.
    for (double value : call.valueOf(1).reals()) {
      if (value != std::trunc(value)) refuse("cannot raise integers to the power ", value);
    }
  }
  const DType type = base.type == exponent.type ? base.type : DType::I64;
  return cast(call.main(apply(Function::Pow, {cast(base, type), cast(exponent, type)})), base.type);
}

Array modulo(Call& call) {
  return call.flag("fmod") ? binary<Function::Rem>(call) : binary<Function::Mod>(call);
}

Array bitShift(Call& call) {
  const Array x = call.operand(0);
  if (x.type != DType::U8 && x.type != DType::U16 && x.type != DType::U32) {
    refuse("shifts only unsigned integers, not ", nameOf(x.type));
  }
  call.required<std::string>("direction");
  const Array wide = cast(x, DType::I64);
  const Array places = apply(Function::Min, {cast(call.operand(1), DType::I64), wide.scalar(32)});
  const Array factor = apply(Function::Pow, {wide.scalar(2), places});
  const bool isLeft = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return cast(call.main(isLeft ? wide * factor : wide / factor), x.type);
}

Array isInf(Call& call) {
  const Array x = call.operand(0);
  const bool findsNegative = call.flag("detect_negative", true);
  const bool findsPositive = call.flag("detect_positive", true);
  if (findsNegative && findsPositive) return apply(Function::IsInf, {x});
  const double sought = findsPositive ? HUGE_VAL : findsNegative ? -HUGE_VAL : NAN;
  return apply(Function::Equal, {x, x.scalar(sought)});
}

// As in PyTorch, an element that equals a number which bounds it gets no gradient. With a bound
// that is computed or trained, the two share it.
Array bounded(Call& call, Function function, const Array& x, const Array& bound) {
  const Array result = apply(function, {x, bound});
  const bool isNumber =
      bound.size() == 1 && call.known().find(bound.value, KnownValues::kCheap) != nullptr;
  return isNumber ? withUnsharedTies(result) : result;
}

Array clip(Call& call) {
  Array x = call.operand(0);
  if (call.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    x = bounded(call, Function::Max, x, x.scalar(call.real("min", -kLargest)));
    return bounded(call, Function::Min, x, x.scalar(call.real("max", kLargest)));
  }
  if (call.has(1)) x = bounded(call, Function::Max, x, reshape(call.operand(1), {}));
  if (call.has(2)) x = bounded(call, Function::Min, x, reshape(call.operand(2), {}));
  return x;
}

// PyTorch's exporter writes a clamp so, and names its last node after it.
template <Function function>
Array extreme(Call& call) {
  const bool isClamp =
      (call.torchOp().starts_with("clamp") || call.builder().scope().starts_with("node_clamp")) &&
      call.operands().size() == 2;
  return isClamp ? bounded(call, function, call.operand(0), call.operand(1))
                 : variadic<function>(call);
}

Array gelu(Call& call) {
  const bool isExact = call.choice("approximate", {"none", "tanh"}) == "none";
  return apply(isExact ? Function::Gelu : Function::GeluTanh, {call.operand(0)});
}

Array leakyRelu(Call& call) {
  const Array x = call.operand(0);
  return leaky(x, x.scalar(call.real("alpha", 0.01)));
}

Array prelu(Call& call) { return leaky(call.operand(0), call.operand(1)); }

Array elu(Call& call) {
  const Array x = call.operand(0);
  return exponentialUnit(x, call.real("alpha", 1), x);
}

Array selu(Call& call) {
  const Array x = call.operand(0);
  return times(exponentialUnit(x, call.real("alpha", kSeluAlpha), x),
               call.real("gamma", kSeluScale));
}

Array celu(Call& call) {
  const Array x = call.operand(0);
  const double alpha = call.real("alpha", 1);
  return exponentialUnit(x, alpha, x / x.scalar(alpha));
}

Array hardSigmoid(Call& call) {
  return ramp(call.operand(0), call.real("alpha", 0.2), call.real("beta", 0.5));
}

Array hardSwish(Call& call) { return call.operand(0) * ramp(call.operand(0), 1.0 / 6, 0.5); }

Array swish(Call& call) {
  const Array x = call.operand(0);
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? apply(Function::Silu, {x}) : x * apply(Function::Sigmoid, {times(x, alpha)});
}

template <Array (*activation)(Call&)>
Array gated(Call& call) {
  return activation(call) * call.operand(1);
}

Array mishNode(Call& call) { return mish(call.operand(0)); }

Array softsign(Call& call) { return call.operand(0) / plus(unary<Function::Abs>(call), 1); }

Array thresholdedRelu(Call& call) {
  const Array x = call.operand(0);
  return where(x.scalar(call.real("alpha", 1)) < x, x, x.scalar(0));
}

Array shrink(Call& call) {
  const Array x = call.operand(0);
  const double bias = call.real("bias", 0);
  const double threshold = call.real("lambd", 0.5);
  return where(x < x.scalar(-threshold), plus(x, bias),
               where(x.scalar(threshold) < x, plus(x, -bias), x.scalar(0)));
}

Array select(Call& call) { return where(call.operand(0), call.operand(1), call.operand(2)); }

Array convert(Call& call, DType type) {
  // These two concern only casts to 8-bit floats, which are refused.
  call.flag("saturate");
  call.choice("round_mode", {"up", "down", "nearest"});
  return cast(call.operand(0), type);
}

Array castTo(Call& call) { return convert(call, elementTypeOf(call.required<int64_t>("to"))); }

Array castLike(Call& call) { return convert(call, call.operand(1).type); }

Array identity(Call& call) { return call.tensorOrSequence(0); }

// 0 if the node drops nothing. Before opset 12 a node had no say in whether it trains.
double dropoutRate(Call& call) {
  const bool isInTrainingMode = call.has(2) && call.scalarOf(2).integer(0) != 0;
  const double ratio = call.real("ratio", 0.5);
  const std::optional<TrainingJob>& training = call.training();
  if (call.has(1)) call.operand(1);
  if (training && training->dropout) return *training->dropout;
  // PyTorch's exporters leave the mode out only for attention's dropout, which is there in
  // training.
  const bool isImplied = call.opset() < 12 || (call.producer() == "pytorch" && !call.has(2));
  if (!isInTrainingMode && !(training && isImplied)) return 0;
  const double rate = call.has(1) ? call.scalarOf(1).real(0) : ratio;
  if (rate != 0 && !training) refuse("training_mode is true; export the model in evaluation mode");
  if (!(rate >= 0 && rate < 1)) refuse("the ratio is ", rate, "; it must be from 0 to below 1");
  return rate;
}

Array dropout(Call& call) {
  Array x = call.operand(0);
  const double rate = dropoutRate(call);
  call.integer("seed", 0);
  if (rate == 0 || x.isEmpty()) {
    if (call.wants(1)) call.give(1, broadcast(Array{x.builder, DType::Bool}.scalar(1), x.shape));
    return x;
  }
  if (!isFloat(x.type)) refuse("drops elements of ", nameOf(x.type), "; they must be floats");
  Array kept = x.with(call.builder().dropout(x.value, rate));
  // Exporters name the mask whether or not they read it.
  if (call.wants(1)) {
    const Array mask = apply(Function::NotEqual, {kept, x.scalar(0)});
    const std::string why = concat("node ", printable(call.builder().scope()),
                                   " (Dropout): its mask is read, which only --dropout 0 allows");
    mask.value.getDefiningOp()->setAttr(kRefusalAttr,
                                        mlir::StringAttr::get(x.value.getContext(), why));
    call.give(1, mask);
  }
  return kept;
}

}  // namespace

Translations elementwiseOps() {
  using enum Function;
  // clang-format off
  return {
      {"Abs", unary<Abs>}, {"Neg", unary<Neg>}, {"Sign", unary<Sign>}, {"Reciprocal", reciprocal},
      {"Ceil", unary<Ceil>}, {"Floor", unary<Floor>}, {"Round", unary<Round>},
      {"Exp", unary<Exp>}, {"Log", unary<Log>}, {"Sqrt", unary<Sqrt>}, {"Erf", unary<Erf>},
      {"Expm1", unary<Expm1>}, {"Log1p", unary<Log1p>},
      {"Sin", unary<Sin>}, {"Cos", unary<Cos>}, {"Tan", unary<Tan>},
      {"Asin", unary<Asin>}, {"Acos", unary<Acos>}, {"Atan", unary<Atan>},
      {"Sinh", unary<Sinh>}, {"Cosh", unary<Cosh>}, {"Tanh", unary<Tanh>},
      {"Asinh", unary<Asinh>}, {"Acosh", unary<Acosh>}, {"Atanh", unary<Atanh>},

      {"Add", binary<Add>}, {"Sub", binary<Sub>}, {"Mul", binary<Mul>}, {"Div", binary<Div>},
      {"Pow", power}, {"Mod", modulo}, {"Clip", clip},
      {"Sum", variadic<Add>}, {"Max", extreme<Max>}, {"Min", extreme<Min>}, {"Mean", mean},

      {"Equal", binary<Equal>}, {"Less", binary<Less>}, {"LessOrEqual", binary<LessEqual>},
      {"Greater", mirrored<Less>}, {"GreaterOrEqual", mirrored<LessEqual>},
      {"IsNaN", unary<IsNan>}, {"IsInf", isInf}, {"Where", select},
      {"Not", unary<Not>}, {"And", binary<And>}, {"Or", binary<Or>}, {"Xor", binary<Xor>},
      {"BitwiseNot", unary<Not>}, {"BitwiseAnd", binary<And>}, {"BitwiseOr", binary<Or>},
      {"BitwiseXor", binary<Xor>}, {"BitShift", bitShift},

      {"Relu", unary<Relu>}, {"LeakyRelu", leakyRelu}, {"PRelu", prelu},
      {"ThresholdedRelu", thresholdedRelu}, {"Shrink", shrink},
      {"Elu", elu}, {"Selu", selu}, {"Celu", celu}, {"Gelu", gelu},
      {"Sigmoid", unary<Sigmoid>}, {"HardSigmoid", hardSigmoid},
      {"Swish", swish}, {"HardSwish", hardSwish}, {"Mish", mishNode},
      {"Softplus", unary<Softplus>}, {"Softsign", softsign},
      {"SwiGLU", gated<swish>}, {"GeGLU", gated<gelu>},

      {"Cast", castTo}, {"CastLike", castLike}, {"Identity", identity}, {"Dropout", dropout},
  };
  // clang-format on
}

}  // namespace partita::onnx_import
