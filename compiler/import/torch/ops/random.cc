// Random numbers. All draw through the dialect's dropout, so no layout changes them.

#include <cmath>
#include <numbers>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/ordering.h"
#include "compiler/import/torch/ops/dropout.h"
#include "compiler/import/torch/ops/ops.h"
#include "ir/dialect/draws.h"

namespace partita::torch_import {
namespace {

// The largest number below 1.
double belowOne(DType type) {
  return 1 - (type == DType::BF16 ? 0x1p-8 : type == DType::F16 ? 0x1p-11 : 0x1p-24);
}

// From 0 up to 1. Draws of one call that differ in `turn` are independent.
Array drawn(Call& call, const Shape& shape, int turn = 0) {
  expectTraining(call);
  Array ones = broadcast(Array{&call.builder(), DType::F32}.scalar(1), shape);
  if (ones.isEmpty()) return ones;
  auto op = call.builder().dropout(ones.value, 0.5).getDefiningOp<ir::DropoutOp>();
  op.setJitter(true);
  op.setStream(op.getStream() + turn);
  op->setAttr(ir::kAlwaysDrawsAttr, mlir::UnitAttr::get(op.getContext()));
  return atMost(ones.with(op.getResult()) - 0.5, belowOne(DType::F32));
}

Array drawnExponential(Call& call, const Shape& shape) {
  return -apply(Function::Log, {atLeast(drawn(call, shape), 1 - belowOne(DType::F32))});
}

Array uniform(Call& call) {
  call.ignore({"self", "size"});
  const double low = call.real("from", 0);
  return atMost(drawn(call, call.shape()), belowOne(call.type())) * (call.real("to", 1) - low) +
         low;
}

// By Box and Muller's transform.
Array normal(Call& call) {
  call.ignore({"self", "size"});
  const Array radius = apply(Function::Sqrt, {drawnExponential(call, call.shape()) * 2});
  Array x = radius * apply(Function::Cos, {drawn(call, call.shape(), 1) * (2 * std::numbers::pi)});
  if (call.has("std")) x = x * withoutGradient(call.operand("std", x.type));
  return call.has("mean") ? x + withoutGradient(call.operand("mean", x.type)) : x;
}

Array exponential(Call& call) {
  call.ignore({"self"});
  return drawnExponential(call, call.shape()) / call.real("lambd", 1);
}

Array bernoulli(Call& call) {
  call.ignore({"self"});
  const Array x = drawn(call, call.shape());
  if (call.has("p")) return x < call.operand("p", x.type);
  return call.overload() == "float" ? x < 0.5 : x < call.operand("self", x.type);
}

// The remainder of 40 random bits is even enough for a range of 32.
Array integer(Call& call) {
  constexpr double kHalf = 0x1p20;
  call.ignore({"self", "size"});
  const double low = call.real("low", 0);
  const double range = call.real("high") - low;
  if (!(range >= 1 && range <= 0x1p32))
    refuse("draws among ", range, " integers; at most 2^32 are supported");
  const auto half = [&](int turn) {
    return cast(drawn(call, call.shape(), turn) * kHalf, DType::I64);
  };
  const Array high = half(0) * kHalf;
  const Array bits = high + half(1);
  return apply(Function::Rem, {bits, bits.scalar(range)}) + low;
}

Array permutation(Call& call) {
  const int64_t count = call.integer("n");
  return ranked(drawn(call, {count}), 0, count, Order::Ascending);
}

// The categories race, each for a time that is exponential at the rate of its weight.
Array multinomial(Call& call) {
  Array weights = withoutGradient(call.tensor("self"));
  int64_t count = call.integer("num_samples");
  Shape shape = weights.shape;
  if (call.flag("replacement", false)) {
    weights = unsqueeze(weights, {-2});
    shape.insert(shape.end() - 1, std::exchange(count, 1));
  }
  const Array speeds = weights / drawnExponential(call, shape);
  return reshape(ranked(speeds, speeds.dim(-1), count, Order::Descending), call.shape());
}

}  // namespace

Translations randomOps() {
  // clang-format off
  return {
      {"rand", uniform}, {"rand_like", uniform}, {"uniform", uniform},
      {"randn", normal}, {"randn_like", normal}, {"normal", normal}, {"normal_functional", normal},
      {"exponential", exponential}, {"bernoulli", bernoulli},
      {"randint", integer}, {"randint_like", integer},
      {"randperm", permutation}, {"multinomial", multinomial},
  };
  // clang-format on
}

}  // namespace partita::torch_import
