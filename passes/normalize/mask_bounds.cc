#include "passes/normalize/mask_bounds.h"

namespace partita::passes::normalize {
namespace {

constexpr int64_t kMostDistances = 1 << 22;
constexpr int64_t kMostWork = 1 << 20;

// Minus infinity hides a key whatever is added to it.
Bounds sum(Bounds a, Bounds b) {
  const auto add = [](double x, double y) { return std::isnan(x + y) ? -HUGE_VAL : x + y; };
  return {add(a.least, b.least), add(a.most, b.most)};
}

// Zero times what is not known is zero.
Bounds product(Bounds a, Bounds b) {
  const auto times = [](double x, double y) { return std::isnan(x * y) ? 0 : x * y; };
  const auto [least, most] = std::minmax({times(a.least, b.least), times(a.least, b.most),
                                          times(a.most, b.least), times(a.most, b.most)});
  return {least, most};
}

// Of floats, or of booleans as 0 and 1. `b` and `c` repeat the last operand if there are fewer.
std::optional<Bounds> resultOf(Function function, Bounds a, Bounds b, Bounds c) {
  switch (function) {
    case Function::Copy:
    case Function::Cast:
      return a;
    case Function::Not:
      return Bounds{1 - a.most, 1 - a.least};
    case Function::And:
    case Function::Min:
      return Bounds{std::min(a.least, b.least), std::min(a.most, b.most)};
    case Function::Or:
    case Function::Max:
      return Bounds{std::max(a.least, b.least), std::max(a.most, b.most)};
    case Function::Add:
      return sum(a, b);
    case Function::Sub:
      return sum(a, {-b.most, -b.least});
    case Function::Mul:
      return product(a, b);
    case Function::Select:
      if (a.least == a.most) return a.least != 0 ? b : c;
      return Bounds{std::min(b.least, c.least), std::max(b.most, c.most)};
    default:
      return std::nullopt;
  }
}

}  // namespace

MaskBounds::MaskBounds(ir::AttentionOp op, Constants& constants)
    : form(Form::of(op)), distances(op, constants, form.sizes), constants_(constants) {
  if (distances.count() > kMostDistances) return;
  ofMask_ = boundsOf(form.operands[ir::AttentionOp::kMask]);
  if (!isFloat(ir::dtypeOf(form.operands[ir::AttentionOp::kMask].value))) {
    const auto added = [](double keeps) { return keeps != 0 ? 0 : -HUGE_VAL; };
    for (Bounds& bounds : ofMask_) bounds = {added(bounds.least), added(bounds.most)};
  }
  if (distances.queries() <= distances.keys()) leastOfOwn_ = ofMask_[distances.indexOf(0)].least;
}

bool MaskBounds::hides(int64_t index) const {
  const double most = ofMask_[index].most;
  return most == -HUGE_VAL || most - leastOfOwn_ <= kNegligibleScore;
}

std::vector<Bounds> MaskBounds::boundsOf(const ir::Term& term) {
  std::vector<Bounds> all(distances.count());
  if (const ir::Tensor* profile = distances.profileOf(term)) {
    for (auto [at, bounds] : llvm::enumerate(all)) {
      if (const double value = profile->real(at); !std::isnan(value)) bounds = {value, value};
    }
    return all;
  }
  if (std::optional<std::vector<Bounds>> derived = ofElementwise(term)) return std::move(*derived);
  std::ranges::fill(all, ofAllElements(term.value));
  return all;
}

std::optional<std::vector<Bounds>> MaskBounds::ofElementwise(const ir::Term& term) {
  const std::optional<Function> function = functionOf(term.value);
  if (!function || !resultOf(*function, {0, 0}, {0, 0}, {0, 0}) || budget_-- <= 0) {
    return std::nullopt;
  }
  const DType type = ir::dtypeOf(term.value);
  const std::vector<ir::Term> operands = expand(term, form.sizes).operands;
  // Integers wrap around, and a cast to a boolean does not keep the order.
  if (!isFloat(type) && (type != DType::Bool || ir::dtypeOf(operands.back().value) != type)) {
    return std::nullopt;
  }
  std::vector<std::vector<Bounds>> parts;
  parts.reserve(operands.size());
  for (const ir::Term& operand : operands) parts.push_back(boundsOf(operand));
  std::vector<Bounds> all(distances.count());
  for (auto [at, bounds] : llvm::enumerate(all)) {
    bounds = *resultOf(*function, parts[0][at], parts[parts.size() / 2][at], parts.back()[at]);
    if (!isFloat(type)) continue;
    bounds = {ir::realAs(type, bounds.least).real, ir::realAs(type, bounds.most).real};
  }
  return all;
}

Bounds MaskBounds::ofAllElements(Value value) {
  if (const std::optional<double> only = ir::splatOf(value)) return {*only, *only};
  if (ir::dtypeOf(value) == DType::Bool) return {0, 1};
  const ir::Tensor* whole = constants_.evaluate(value, kMostWork);
  if (whole == nullptr) return {};
  const auto [least, most] = std::ranges::minmax(whole->reals());
  return {least, most};
}

}  // namespace partita::passes::normalize
