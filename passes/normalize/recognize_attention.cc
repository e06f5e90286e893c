// dot(dropout(softmax(masked(scale * dot(query, key)))), value), read backwards from the second
// product. The new op takes the softmax's name.

#include <cmath>

#include "base/program/training.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/draws.h"
#include "ir/dialect/verifier.h"
#include "passes/normalize/mask_bounds.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_RECOGNIZEATTENTION
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// How many scales, casts and masks may lie between the first product and the softmax.
constexpr int kMostSteps = 10;

// A mask that is added to the scores, or that picks between them and a number.
struct Masking {
  enum class Kind { Adds, KeepsWhereTrue, KeepsWhereFalse };

  Kind kind;
  Operand mask;
  double number = 0;  // The weight of what is added, or what stands for a score that is not kept.

  bool adds() const { return kind == Kind::Adds; }
  bool hasFiniteFill() const { return !adds() && number != -HUGE_VAL; }
};

// Scores are scale * query . key, masked by each in turn.
struct Scores {
  Form product;
  double scale = 1;
  std::vector<Masking> maskings;

  bool hasAddend() const { return llvm::any_of(maskings, std::mem_fn(&Masking::adds)); }
  bool hasFiniteFill() const {
    return llvm::any_of(maskings, std::mem_fn(&Masking::hasFiniteFill));
  }

  // Attention only adds to a score, which is as good as replacing it if nothing is left of it.
  bool fillsSwamp() const {
    return llvm::all_of(maskings, [](const Masking& masking) {
      return masking.adds() || masking.number <= kSwampingScore;
    });
  }

  // Clearing the weights of the keys that a mask fills in is hiding them, unless another mask may
  // bring the kept keys down to their level.
  bool takeIn(const Masking& clearing) {
    const auto same = llvm::find_if(maskings, [&](const Masking& masking) {
      return masking.kind == clearing.kind && masking.mask.isSameAs(clearing.mask);
    });
    if (same == maskings.end() || same->number > kNegligibleScore) return false;
    if (same->hasFiniteFill() && hasAddend()) return false;
    same->number = -HUGE_VAL;
    return !hasFiniteFill();
  }
};

class Matcher {
 public:
  // `constants` is null unless the graph will be differentiated.
  Matcher(ir::DotOp last, Constants* constants)
      : last_(last), constants_(constants), form_(Form::of(last)), sizes_(form_.sizes) {}

  bool tryToReplace(size_t weightsAt) {
    const Operand values = form_.operand(1 - weightsAt);
    Operand applied = withoutCasts(form_.operand(weightsAt));
    dropout_ = takeDropout(applied);
    const std::optional<Masking> clearing = takeClearing(applied);
    const std::optional<Operand> weights = withoutGuard(applied);
    auto softmax = weights ? madeBy<ir::SoftmaxOp>(weights->value) : nullptr;
    if (!softmax || softmax.getLog()) return false;
    const Form normalized = expand(*weights, sizes_);
    const Factors keys = ir::without(form_.operandFactors(), form_.result);
    if (keys.empty() || !areSameSet(keys, normalized.axes)) return false;
    std::optional<Scores> scores = readScores(normalized.operand(0), 1, 0);
    if (!scores || (clearing && !scores->takeIn(*clearing)) || !scores->fillsSwamp()) return false;

    double scale = scores->scale;
    const size_t keyAt = ir::has(scores->product.operands[1].factors, keys.front()) ? 1 : 0;
    const Operand query = withoutScales(scores->product.operand(1 - keyAt), scale);
    const Operand key = withoutScales(scores->product.operand(keyAt), scale);
    if (!std::isfinite(scale) || scale <= 0) return false;

    Form form{.result = form_.result};
    for (const Operand& operand : {query, key, values}) form.add(operand);
    if (const std::optional<Operand> mask = buildMask(*scores, softmax)) form.add(*mask);
    form.axes = choosePositions(form, normalized.operand(0));
    ir::AttentionOp attention = createAttention(form, scale);
    // In a row that is all fill, the query and the keys get no gradient, but through an added mask
    // they would.
    if (attention && constants_ != nullptr && scores->hasFiniteFill() &&
        MaskBounds(attention, *constants_).mayHideWholeRows()) {
      attention.erase();
      if (scores->hasAddend()) return false;
      form.operands[0] = zeroWhereBlind(query, buildKept(*scores, softmax), keys, softmax);
      attention = createAttention(form, scale);
    }
    if (!attention) return false;
    ir::setName(attention, ir::nameOf(softmax));
    last_.getResult().replaceAllUsesWith(attention.getResult());
    return true;
  }

 private:
  // Null if the op's own rule turns it down, as some other use of two products and a softmax.
  ir::AttentionOp createAttention(Form form, double scale) {
    numberInMemoryOrder(form);
    llvm::SmallVector<mlir::NamedAttribute> attributes = {
        mlir::NamedAttribute("scale", mlir::Builder(last_).getF64FloatAttr(scale))};
    if (dropout_ && !dropout_.getRate().isZero()) {
      attributes.emplace_back("dropout", dropout_.getRateAttr());
      attributes.emplace_back("stream", dropout_.getStreamAttr());
    }
    Operation* attention =
        createOp(last_, ir::AttentionOp::getOperationName(), form, ir::dtypeOf(last_), attributes);
    if (ir::findFactorOpFault(attention).empty()) return llvm::cast<ir::AttentionOp>(attention);
    attention->erase();
    return nullptr;
  }

  static Masking::Kind keeping(bool whereTrue) {
    return whereTrue ? Masking::Kind::KeepsWhereTrue : Masking::Kind::KeepsWhereFalse;
  }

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

  // Steps back over dropout of the weights, if it is there and the graph is trained.
  ir::DropoutOp takeDropout(Operand& weights) {
    auto dropout = madeBy<ir::DropoutOp>(weights.value);
    if (!dropout || dropout.getJitter() || !weights.value.hasOneUse() || constants_ == nullptr) {
      return nullptr;
    }
    if (dropout->getParentOfType<mlir::ModuleOp>()->hasAttr(ir::kUnfusedDropoutAttr))
      return nullptr;
    weights = withoutCasts(expand(weights, sizes_).operand(0));
    return dropout;
  }

  // Keras clears the weights of masked keys after the softmax. Steps back over that, if it is
  // there.
  std::optional<Masking> takeClearing(Operand& weights) {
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
    return Masking{keeping(keepsWhereTrue), select.operand(0)};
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
        inner->maskings.push_back({keeping(side == 0), form.operand(0), fill});
      } else {
        inner->maskings.push_back(
            {Masking::Kind::Adds, other, function == Function::Sub ? -scale : scale});
      }
      return inner;
    }
    return std::nullopt;
  }

  Operand keptBy(const Masking& masking, Operation* softmax) {
    if (masking.kind == Masking::Kind::KeepsWhereTrue) return masking.mask;
    return apply(softmax, Function::Not, {masking.mask}, sizes_, DType::Bool);
  }

  // For scores that have masks, none of which adds.
  Operand buildKept(const Scores& scores, Operation* softmax) {
    Operand kept = keptBy(scores.maskings.front(), softmax);
    for (const Masking& masking : llvm::drop_begin(scores.maskings)) {
      kept = apply(softmax, Function::And, {kept, keptBy(masking, softmax)}, sizes_, DType::Bool);
    }
    return kept;
  }

  // A boolean mask if that will do, and otherwise what the masks make of a score of 0.
  std::optional<Operand> buildMask(const Scores& scores, Operation* softmax) {
    if (scores.maskings.empty()) return std::nullopt;
    if (!scores.hasAddend() && !scores.hasFiniteFill()) return buildKept(scores, softmax);
    const auto number = [&](double value) { return createScalar(softmax, value, DType::F32); };
    const auto build = [&](Function function, const std::vector<ir::Term>& operands) {
      return apply(softmax, function, operands, sizes_, DType::F32);
    };
    std::optional<Operand> added;
    for (const Masking& masking : scores.maskings) {
      if (masking.adds()) {
        const Operand addend = masking.number == 1
                                   ? masking.mask
                                   : build(Function::Mul, {masking.mask, number(masking.number)});
        added = added ? build(Function::Add, {*added, addend}) : addend;
      } else {
        added = build(Function::Select, {keptBy(masking, softmax), added ? *added : number(0),
                                         number(masking.number)});
      }
    }
    return added;
  }

  // The query, with zeros in the rows that keep no key.
  ir::Term zeroWhereBlind(const Operand& query, const Operand& kept, const Factors& keys,
                          Operation* softmax) {
    Form any{.result = ir::without(kept.factors, keys), .sizes = sizes_};
    any.add(Operand::of(kept));
    Operation* sees =
        createOp(softmax, ir::ReduceOp::getOperationName(), any, DType::Bool,
                 {{"combiner", ir::CombinerAttr::get(softmax->getContext(), ir::Combiner::Max)}});
    const DType type = ir::dtypeOf(query.value);
    Form select{.result = ir::joined(query.factors, any.result), .sizes = sizes_};
    select.add(Operand::of({sees->getResult(0), any.result}));
    select.add(Operand::of(query));
    select.add(createScalar(softmax, 0, type));
    return {createElementwise(softmax, Function::Select, select, type)->getResult(0),
            select.result};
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
  ir::DropoutOp dropout_;
  Constants* constants_;
  Form form_;
  Shape sizes_;
};

bool hasLoss(mlir::ModuleOp graph) {
  return llvm::any_of(ir::bodyOf(graph).getOps<ir::OutputOp>(), [](ir::OutputOp output) {
    return output.getLabel().starts_with(training::kReservedPrefix);
  });
}

struct RecognizeAttention : impl::RecognizeAttentionBase<RecognizeAttention> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    const auto constants = hasLoss(graph) ? std::make_unique<Constants>(graph) : nullptr;
    for (ir::DotOp dot : ir::bodyOf(graph).getOps<ir::DotOp>()) {
      if (isPinned(dot) || !isFloat(ir::dtypeOf(dot))) continue;
      Matcher matcher(dot, constants.get());
      hasFound |= matcher.tryToReplace(0) || matcher.tryToReplace(1);
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
