// The gradients of the elementwise functions, with PyTorch's choices where there is a kink.

#include <numbers>

#include "ir/dialect/elementwise.h"
#include "ir/dialect/functions.h"
#include "ir/ops/digamma.h"
#include "ir/ops/support.h"

namespace partita::ir {
namespace {

Real slopeOfGelu(const Real& x) {
  const Real below = ((x * (1 / std::numbers::sqrt2)).apply(Function::Erf) + 1) * 0.5;
  const Real density =
      (x * x * -0.5).apply(Function::Exp) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return below + x * density;
}

// Of x * sigmoid(u), given u and its slope.
Real slopeOfGated(const Real& x, const Real& u, const Real& slopeOfU) {
  const Real gate = u.apply(Function::Sigmoid);
  return gate + x * (gate * (1 - gate)) * slopeOfU;
}

// For the functions whose slope is simplest in terms of their result.
std::optional<Real> slopeFromResult(Function function, GradientBuilder& builder) {
  const auto result = [&] { return Real(builder, builder.result()); };
  const auto squared = [](const Real& y) { return y * y; };
  switch (function) {
    case Function::Exp:
      return result();
    case Function::Sqrt:
      return 0.5 / result();
    case Function::Tan:
      return squared(result()) + 1;
    case Function::Tanh:
      return 1 - squared(result());
    case Function::Rsqrt: {
      const Real y = result();
      return y * y * y * -0.5;
    }
    case Function::Sigmoid: {
      const Real y = result();
      return y * (1 - y);
    }
    default:
      return std::nullopt;
  }
}

Real slopeFromOperand(Function function, const Real& x) {
  const double gain = 2 * std::sqrt(2 / std::numbers::pi);
  // clang-format off
  switch (function) {
    case Function::Abs:      return x.apply(Function::Sign);
    case Function::Expm1:    return x.apply(Function::Exp);
    case Function::Log:      return 1 / x;
    case Function::Log1p:    return 1 / (x + 1);
    case Function::Log2:     return std::numbers::log2e / x;
    case Function::Log10:    return std::numbers::log10e / x;
    case Function::Sin:      return x.apply(Function::Cos);
    case Function::Cos:      return -x.apply(Function::Sin);
    case Function::Asin:     return (1 - x * x).apply(Function::Rsqrt);
    case Function::Acos:     return -(1 - x * x).apply(Function::Rsqrt);
    case Function::Atan:     return 1 / (x * x + 1);
    case Function::Sinh:     return x.apply(Function::Cosh);
    case Function::Cosh:     return x.apply(Function::Sinh);
    case Function::Asinh:    return (x * x + 1).apply(Function::Rsqrt);
    case Function::Acosh:    return (x * x + -1).apply(Function::Rsqrt);
    case Function::Atanh:    return 1 / (1 - x * x);
    case Function::Erf:      return (-(x * x)).apply(Function::Exp) * (2 * std::numbers::inv_sqrtpi);
    case Function::Erfc:     return -slopeFromOperand(Function::Erf, x);
    case Function::LogGamma: return digamma(x);
    case Function::Softplus: return x.apply(Function::Sigmoid);
    case Function::Silu:     return slopeOfGated(x, x, x.constant(1));
    case Function::Gelu:     return slopeOfGelu(x);
    case Function::GeluTanh: {
      const Real square = x * x;
      const Real u = x * (square * (0.044715 * gain) + gain);
      return slopeOfGated(x, u, square * (3 * 0.044715 * gain) + gain);
    }
    default: fail("internal error: ", stringifyEnum(function).str(), " has no gradient");
  }
  // clang-format on
}

bool isScaledSum(mlir::Value value, int depth = 0) {
  constexpr int kMostScalings = 4;
  mlir::Operation* op = value.getDefiningOp();
  if (auto reduce = llvm::dyn_cast<ReduceOp>(op)) return reduce.getCombiner() == Combiner::Sum;
  return depth < kMostScalings &&
         (llvm::isa<ReshapeOp>(op) ||
          appliesOneOf(op, {Function::Mul, Function::Div, Function::Copy, Function::Cast})) &&
         isScaledSum(op->getOperand(0), depth + 1);
}

// Exporters write norms and standard deviations so. PyTorch gives those the gradient 0 at 0, where
// the root's own slope is infinite.
bool isRootOfSum(ElementwiseOp op) {
  const double exponent = op.getFunction() == Function::Sqrt ? 0.5
                          : op.getFunction() == Function::Pow
                              ? splatOf(op->getOperand(1)).value_or(0)
                              : 0;
  return exponent > 0 && exponent < 1 && isScaledSum(op->getOperand(0));
}

// The part of `g` that goes to one operand of a function of two.
Real shareOf(ElementwiseOp op, GradientBuilder& builder, size_t index, const Real& g) {
  const Function function = op.getFunction();
  const auto operand = [&](size_t at) { return Real(builder, builder.operand(at)); };
  if (function == Function::Mul || function == Function::Rescale) return g * operand(1 - index);
  if (function == Function::Div && index == 0) return g / operand(1);
  const Real a = operand(0);
  const Real b = operand(1);
  const Real zero = g.constant(0);
  if (function == Function::Div) return -g * (a / b) / b;
  if (function == Function::Mod || function == Function::Rem) {
    return -g * ((a - a.apply(function, b)) / b).apply(Function::Round);
  }
  if (function == Function::Atan2) {
    const Real square = a * a + b * b;
    return zero.where(square.equals(zero), g * (index == 0 ? b : -a) / square);
  }
  if (function == Function::CopySign) {
    if (index == 1) return g * 0;
    return g * a.apply(Function::Sign) * g.constant(1).apply(Function::CopySign, b);
  }
  if (function == Function::Pow && index == 0) {
    return zero.where(b.equals(zero), g * b * a.apply(Function::Pow, b + -1));
  }
  if (function == Function::Pow) {
    return zero.where(a.equals(zero), g * a.apply(Function::Pow, b) * a.apply(Function::Log));
  }
  const Term loses = (function == Function::Max) == (index == 0) ? a.isBelow(b) : b.isBelow(a);
  const Real atTie = !op->hasAttr(kUnsharedTiesAttr) ? g * 0.5 : index == 0 ? zero : g;
  return zero.where(loses, atTie.where(a.equals(b), g));
}

}  // namespace

void ElementwiseOp::gradient(GradientBuilder& builder) {
  const Function function = getFunction();
  const Term upstream = builder.upstream();
  switch (function) {
    case Function::Sign:
    case Function::Binade:
    case Function::Floor:
    case Function::Ceil:
    case Function::Round:
      return;
    case Function::Copy:
    case Function::Cast:
      builder.give(0, upstream);
      return;
    case Function::Neg:
      builder.give(0, builder.apply(Function::Neg, {upstream}));
      return;
    case Function::Add:
    case Function::Sub:
      builder.give(0, upstream);
      if (!builder.wants(1)) return;
      builder.give(1,
                   function == Function::Add ? upstream : builder.apply(Function::Neg, {upstream}));
      return;
    default:
      break;
  }

  const Real g(builder, upstream);
  const auto giveFirst = [&](const Real& share) {
    if (!isRootOfSum(*this)) return builder.give(0, share);
    const Real zero = g.constant(0);
    builder.give(0, zero.where(zero.equals({builder, builder.result()}), share));
  };
  if (function == Function::Select) {
    if (builder.wants(1)) builder.give(1, g.where(builder.operand(0)));
    if (builder.wants(2)) builder.give(2, g.constant(0).where(builder.operand(0), g));
  } else if (function == Function::Relu) {
    builder.give(0, g.where(g.constant(0).isBelow({builder, builder.result()})));
  } else if (getInputs().size() == 1) {
    const std::optional<Real> slope = slopeFromResult(function, builder);
    giveFirst(g * (slope ? *slope : slopeFromOperand(function, {builder, builder.operand(0)})));
  } else {
    const bool isRemainder = function == Function::Mod || function == Function::Rem;
    if (builder.wants(0)) giveFirst(isRemainder ? g : shareOf(*this, builder, 0, g));
    if (builder.wants(1)) builder.give(1, shareOf(*this, builder, 1, g));
  }
}

}  // namespace partita::ir
