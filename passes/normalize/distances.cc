#include "passes/normalize/distances.h"

#include "ir/ops/attention_factors.h"

namespace partita::passes::normalize {
namespace {

// Enough for a stored mask of 4096 positions.
constexpr int64_t kMostWork = 1 << 24;
constexpr int kMostDepth = 32;

}  // namespace

Distances::Distances(ir::AttentionOp op, Constants& constants, Shape& sizes)
    : constants_(constants), sizes_(sizes) {
  const ir::AttentionFactors factors = ir::factorsOf(op);
  const auto measure = [&](const Factors& position, int64_t sign, int64_t& count) {
    for (int factor : llvm::reverse(position)) {
      if (sizes[factor] > 1) steps_[factor] = sign * count;
      count *= sizes[factor];
    }
  };
  measure(factors.queries, 1, queries_);
  measure(factors.keys, -1, keys_);
}

bool Distances::spansBoth(const ir::Term& term) const {
  return llvm::all_of(steps_, [&](auto entry) { return ir::has(term.factors, entry.first); });
}

const ir::Tensor* Distances::profileOf(const ir::Term& term) {
  if (!constants_.isConstant(term.value) || depth_ > kMostDepth) return nullptr;
  const auto [entry, isNew] =
      profiles_.try_emplace({term.value.getAsOpaquePointer(), term.factors});
  if (isNew) {
    ++depth_;
    entry->second = derive(term);
    --depth_;
  }
  return entry->second ? &*entry->second : nullptr;
}

std::optional<ir::Tensor> Distances::derive(const ir::Term& term) {
  if (term.factors.empty()) {
    const ir::Tensor* only = constants_.evaluate(term.value, kMostWork);
    if (only == nullptr) return std::nullopt;
    return ir::Tensor{only->type, {count()}, std::vector(count(), only->values[0])};
  }
  if (!spansBoth(term)) return std::nullopt;
  if (const std::optional<Progression> progression = constants_.progressionOf(term.value)) {
    return ofProgression(term, *progression);
  }
  if (const std::optional<Progression> difference = constants_.differenceOf(term.value)) {
    std::optional<ir::Tensor> profile = ofProgression(term, *difference);
    if (!profile) return std::nullopt;
    const Function comparison = term.value.getDefiningOp<ir::ElementwiseOp>().getFunction();
    profile->type = DType::Bool;
    for (ir::Scalar& element : profile->values)
      element.integer = compare(comparison, element.integer);
    return profile;
  }
  std::optional<ir::Tensor> profile = ofElementwise(term);
  return profile ? profile : ofElements(term);
}

std::optional<ir::Tensor> Distances::ofProgression(const ir::Term& term,
                                                   const Progression& progression) {
  const Shape steps = stepsOf(term.factors);
  const auto unit = llvm::find_if(steps, [](int64_t step) { return std::abs(step) == 1; });
  const int64_t slope = unit == steps.end() ? 0 : progression.steps[unit - steps.begin()] * *unit;
  for (auto [have, step] : llvm::zip(progression.steps, steps)) {
    if (have != static_cast<__int128_t>(slope) * step) return std::nullopt;
  }
  return ir::Tensor::ofIntegers(
      ir::dtypeOf(term.value) == DType::I32 ? DType::I32 : DType::I64, {count()},
      ir::stridedOffsets({count()}, {slope}, progression.first - slope * (keys_ - 1)));
}

std::optional<ir::Tensor> Distances::ofElementwise(const ir::Term& term) {
  auto op = term.value.getDefiningOp<ir::ElementwiseOp>();
  if (!op) return std::nullopt;
  ir::Evaluation on{.ranges = wholeBox({count()}), .resultType = ir::dtypeOf(term.value)};
  on.rule.result = {0};
  on.rule.sizes = {count()};
  for (const ir::Term& operand : expand(term, sizes_).operands) {
    on.operands.push_back(profileOf(operand));
    on.rule.operands.push_back({0});
    if (on.operands.back() == nullptr) return std::nullopt;
  }
  return op.evaluate(on);
}

std::optional<ir::Tensor> Distances::ofElements(const ir::Term& term) {
  const ir::Tensor* whole = constants_.evaluate(term.value, kMostWork);
  if (whole == nullptr) return std::nullopt;
  const std::vector<int64_t> indices =
      ir::stridedOffsets(whole->shape, stepsOf(term.factors), indexOf(0));
  ir::Tensor profile = ir::Tensor::zeros(whole->type, {count()});
  for (auto [index, element] : llvm::zip(indices, whole->values)) profile.values[index] = element;
  for (int64_t at = 0; at < whole->size(); ++at) {
    const bool isSame = isFloat(whole->type) ? profile.real(indices[at]) == whole->real(at)
                                             : profile.integer(indices[at]) == whole->integer(at);
    if (!isSame) return std::nullopt;
  }
  return profile;
}

Shape Distances::stepsOf(const Factors& factors) const {
  Shape steps;
  for (int factor : factors) steps.push_back(steps_.contains(factor) ? steps_.at(factor) : 0);
  return steps;
}

}  // namespace partita::passes::normalize
