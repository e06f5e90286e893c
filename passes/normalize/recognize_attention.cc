// dot(softmax(masked(scale * dot(query, key))), value), read backwards from the second product.
// The new op takes the softmax's name.

#include <cmath>

#include "ir/verifier.h"
#include "passes/normalize/form.h"
#include "passes/normalize/steps.h"

namespace partita::passes {
namespace normalize {
namespace {

// How many scales, casts and masks may lie between the first product and the softmax.
constexpr int kMostSteps = 10;

// Scores are scale * query . key, plus each addend times its weight, where every condition keeps.
struct Scores {
  struct Addend {
    Operand mask;
    double weight;
  };
  struct Condition {
    Operand mask;
    bool keepsWhereTrue;
    double fill = 0;  // What stands where it does not keep.
  };

  Form product;
  double scale = 1;
  std::vector<Addend> addends;
  std::vector<Condition> conditions;

  // Whether attention may hide the keys that the conditions fill in, and whether that also does the
  // work of a condition that clears the weights afterwards.
  bool hidesKeys(const std::optional<Condition>& clearing) const {
    const auto isClearing = [&](const Condition& condition) {
      return clearing && condition.mask.isSameAs(clearing->mask) &&
             condition.keepsWhereTrue == clearing->keepsWhereTrue;
    };
    if (clearing && llvm::none_of(conditions, isClearing)) return false;
    // A milder fill shows only in a row with no visible key, unless that is cleared.
    return llvm::all_of(conditions, [&](const Condition& condition) {
      const bool mayBeMild = isClearing(condition) && addends.empty();
      return condition.fill <= (mayBeMild ? kNegligibleScore : kHiddenScore);
    });
  }
};

class Matcher {
 public:
  explicit Matcher(ir::DotOp last) : last_(last), form_(Form::of(last)), sizes_(form_.sizes) {}

  bool tryToReplace(size_t weightsAt) {
    const Operand values = form_.operand(1 - weightsAt);
    Operand applied = withoutCasts(form_.operand(weightsAt));
    const std::optional<Scores::Condition> clearing = takeClearing(applied);
    const std::optional<Operand> weights = withoutGuard(applied);
    auto softmax = weights ? madeBy<ir::SoftmaxOp>(weights->value) : nullptr;
    if (!softmax || softmax.getLog()) return false;
    const Form normalized = expand(*weights, sizes_);
    const Factors keys = ir::without(form_.operandFactors(), form_.result);
    if (keys.empty() || !areSameSet(keys, normalized.axes)) return false;
    const std::optional<Scores> scores = readScores(normalized.operand(0), 1, 0);
    if (!scores || !scores->hidesKeys(clearing)) return false;

    double scale = scores->scale;
    const size_t keyAt = ir::has(scores->product.operands[1].factors, keys.front()) ? 1 : 0;
    const Operand query = withoutScales(scores->product.operand(1 - keyAt), scale);
    const Operand key = withoutScales(scores->product.operand(keyAt), scale);
    if (!std::isfinite(scale) || scale <= 0) return false;

    Form form{.result = form_.result};
    for (const Operand& operand : {query, key, values}) form.add(operand);
    if (const std::optional<Operand> mask = buildMask(*scores, softmax)) form.add(*mask);
    form.axes = choosePositions(form, normalized.operand(0));
    numberInMemoryOrder(form);
    Operation* attention =
        createOp(last_, ir::AttentionOp::getOperationName(), form, ir::dtypeOf(last_),
                 {{"scale", mlir::Builder(last_).getF64FloatAttr(scale)}});
    // What the op's own rule turns down is some other use of two products and a softmax.
    if (!ir::findFactorOpFault(attention).empty()) {
      attention->erase();
      return false;
    }
    ir::setName(attention, ir::nameOf(softmax));
    last_->replaceAllUsesWith(attention);
    return true;
  }

 private:
  static bool isFloatCast(Value value) {
    return functionOf(value) == Function::Cast && isFloat(ir::dtypeOf(value)) &&
           isFloat(ir::dtypeOf(value.getDefiningOp()->getOperand(0)));
  }

  Operand withoutCasts(Operand operand) {
    while (isFloatCast(operand.value) && operand.value.hasOneUse()) {
      operand = expand(operand, sizes_).operand(0);
    }
    return operand;
  }

  // Keras clears the weights of masked keys after the softmax. Steps back over that, if it is
  // there.
  std::optional<Scores::Condition> takeClearing(Operand& weights) {
    if (functionOf(weights.value) != Function::Select || !weights.value.hasOneUse()) {
      return std::nullopt;
    }
    const Form select = expand(weights, sizes_);
    const bool keepsWhereTrue = isSplat(select.operands[2].value, 0);
    if (functionOf(select.operands[0].value) == Function::IsNan ||
        (!keepsWhereTrue && !isSplat(select.operands[1].value, 0))) {
      return std::nullopt;
    }
    weights = withoutCasts(select.operand(keepsWhereTrue ? 1 : 2));
    return Scores::Condition{select.operand(0), keepsWhereTrue};
  }

  // PyTorch turns the NaNs of a row with no visible key into zeros, as attention does. Weights that
  // something else reads must be stored anyway, and give nothing.
  std::optional<Operand> withoutGuard(const Operand& weights) {
    if (!weights.value.hasOneUse()) return std::nullopt;
    if (functionOf(weights.value) != Function::Select) return weights;
    const Form select = expand(weights, sizes_);
    Operand guarded = select.operand(2);
    const ir::Term& test = select.operands[0];
    if (functionOf(test.value) != Function::IsNan || !test.value.hasOneUse() ||
        !isSplat(select.operands[1].value, 0) || !guarded.value.hasNUses(2) ||
        !guarded.isSameAs(expand(test, sizes_).operands[0])) {
      return std::nullopt;
    }
    if (!isFloatCast(guarded.value)) return guarded;
    const Operand uncast = withoutCasts(expand(guarded, sizes_).operand(0));
    return uncast.value.hasOneUse() ? std::optional(uncast) : std::nullopt;
  }

  // If the operand is another times a number, multiplies `scale` by that and returns the other.
  std::optional<Operand> withoutScale(const Operand& operand, double& scale) {
    const std::optional<Function> function = functionOf(operand.value);
    if (function != Function::Mul && function != Function::Div) return std::nullopt;
    const Form form = expand(operand, sizes_);
    const size_t at = function == Function::Mul && ir::splatOf(form.operands[0].value) ? 0 : 1;
    const std::optional<double> number = ir::splatOf(form.operands[at].value);
    if (!number || !std::isfinite(*number) || *number <= 0) return std::nullopt;
    scale *= function == Function::Mul ? *number : 1 / *number;
    return form.operand(1 - at);
  }

  // It keeps the dimensions that the product declared.
  Operand withoutScales(Operand operand, double& scale) {
    while (const std::optional<Operand> unscaled = withoutScale(operand, scale)) {
      operand.value = unscaled->value;
      operand.factors = unscaled->factors;
    }
    return operand;
  }

  std::optional<Scores> readScores(const Operand& scores, double scale, int depth) {
    if (depth > kMostSteps || !scores.value.hasOneUse()) return std::nullopt;
    if (madeBy<ir::DotOp>(scores.value)) return Scores{expand(scores, sizes_), scale};
    if (isFloatCast(scores.value)) {
      return readScores(expand(scores, sizes_).operand(0), scale, depth + 1);
    }
    if (const std::optional<Operand> unscaled = withoutScale(scores, scale)) {
      return readScores(*unscaled, scale, depth + 1);
    }
    const std::optional<Function> function = functionOf(scores.value);
    if (function != Function::Add && function != Function::Sub && function != Function::Select) {
      return std::nullopt;
    }
    const Form form = expand(scores, sizes_);
    const size_t first = function == Function::Select ? 1 : 0;
    for (size_t side = 0; side < (function == Function::Sub ? 1 : 2); ++side) {
      const Operand other = form.operand(first + 1 - side);
      std::optional<Scores> inner = readScores(form.operand(first + side), scale, depth + 1);
      if (!inner) continue;
      if (function == Function::Select) {
        const double fill = scale * ir::splatOf(other.value).value_or(0);
        inner->conditions.push_back({form.operand(0), side == 0, fill});
      } else {
        inner->addends.push_back({other, function == Function::Sub ? -scale : scale});
      }
      return inner;
    }
    return std::nullopt;
  }

  std::optional<Operand> buildMask(const Scores& scores, Operation* softmax) {
    const auto build = [&](Function function, const std::vector<ir::Term>& operands, DType type) {
      return apply(softmax, function, operands, sizes_, type);
    };
    std::optional<Operand> added;
    for (auto [mask, weight] : scores.addends) {
      if (weight != 1) {
        mask = build(Function::Mul, {mask, createScalar(softmax, weight, DType::F32)}, DType::F32);
      }
      added = added ? build(Function::Add, {*added, mask}, DType::F32) : mask;
    }
    std::optional<Operand> kept;
    for (const Scores::Condition& condition : scores.conditions) {
      Operand mask = condition.mask;
      if (!condition.keepsWhereTrue) mask = build(Function::Not, {mask}, DType::Bool);
      kept = kept ? build(Function::And, {*kept, mask}, DType::Bool) : mask;
    }
    if (!added || !kept) return added ? added : kept;
    return build(Function::Select, {*kept, *added, createScalar(softmax, -HUGE_VAL, DType::F32)},
                 DType::F32);
  }

  // The query alone has its positions and its groups of heads. Either choice gives the same
  // numbers, but only positions can be causal; models put them last.
  static Factors choosePositions(const Form& form, const Operand& scores) {
    Factors own = ir::without(ir::common(form.operands[0].factors, form.result),
                              ir::joined(form.operands[1].factors, form.operands[2].factors));
    for (const Factors& dim : llvm::reverse(scores.declared)) {
      if (!dim.empty() && ir::without(dim, own).empty()) return dim;
    }
    return own;
  }

  // Positions count in the order of their factors' numbers.
  void numberInMemoryOrder(Form& form) const {
    std::vector<Factors> renumbered(sizes_.size());
    for (int factor : ir::joined(form.operandFactors(), form.result)) {
      renumbered[factor] = addFactors(form.sizes, {sizes_[factor]});
    }
    form.substitute(renumbered);
  }

  ir::DotOp last_;
  Form form_;
  Shape sizes_;
};

void recognizeAttention(mlir::ModuleOp graph) {
  for (ir::DotOp dot : ir::bodyOf(graph).getOps<ir::DotOp>()) {
    if (isPinned(dot) || !isFloat(ir::dtypeOf(dot))) continue;
    Matcher matcher(dot);
    if (!matcher.tryToReplace(0)) matcher.tryToReplace(1);
  }
  eraseUnusedOps(graph);
}

}  // namespace
}  // namespace normalize

GraphPass recognizeAttentionPass() {
  return {"partita-recognize-attention", "Finds attention among primitives",
          normalize::recognizeAttention};
}

}  // namespace partita::passes
