#include "strategy/plan/parallelism.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "base/program/routing.h"
#include "base/support/error.h"

namespace partita {
namespace {

using Counts = std::array<int64_t, 3>;  // Data, tensor and context.

constexpr std::string_view kFactorLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// A generation step's tokens are all its batch.
int64_t rowsOf(const Plan& plan) {
  if (plan.generation) return 0;
  const auto batched =
      std::ranges::find_if(plan.inputs, [](const auto& input) { return !input.shape.empty(); });
  return batched == plan.inputs.end() ? 1 : batched->shape.front();
}

// A product's or an attention's factors, as letters: one text for each operand.
struct Letters {
  std::vector<std::string> operands;
  std::string result;

  explicit Letters(const PlannedOp& op) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(op.factors, "->");
    operands = absl::StrSplit(sides.first, ',');
    result = sides.second;
  }
};

bool has(const std::string& letters, char letter) {
  return letters.find(letter) != std::string::npos;
}

// The factors of `letters` that the op records, and that `keeps` accepts.
template <class Keeps>
std::vector<size_t> factorsIn(const PlannedOp& op, const std::string& letters, const Keeps& keeps) {
  std::vector<size_t> factors;
  for (const char letter : letters) {
    const size_t factor = kFactorLetters.find(letter);
    if (factor < op.sizes.size() && keeps(letter)) factors.push_back(factor);
  }
  return factors;
}

double elementsOf(const Shape& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

double sizeOf(const PlannedOp& op, const std::vector<size_t>& factors) {
  double size = 1;
  for (const size_t factor : factors) size *= static_cast<double>(op.sizes[factor]);
  return size;
}

// Which of a product's two operands is its weight, if just one is.
std::optional<size_t> weightOf(const Plan& plan, const PlannedOp& op, const Letters& letters) {
  if (op.reads.size() == 2) {
    const auto isWeight = [&](size_t at) {
      return std::ranges::count(op.parameters, op.reads[at]);
    };
    if (isWeight(0) == isWeight(1)) return std::nullopt;
    return isWeight(0) ? 0 : 1;
  }
  // The JSON form does not say what an op reads, so the weight is known by its size.
  if (op.parameters.size() != 1) return std::nullopt;
  const auto weight = std::ranges::find(plan.parameters, op.parameters[0], &PlannedTensor::name);
  if (weight == plan.parameters.end()) return std::nullopt;
  const double second = sizeOf(op, factorsIn(op, letters.operands[1], [](char) { return true; }));
  return second == elementsOf(weight->shape) ? 1 : 0;
}

struct AttentionFactors {
  std::vector<size_t> shared;   // The batch and the key heads.
  std::vector<size_t> queries;  // Their positions, and the heads that share a key head.
  std::vector<size_t> keys;     // Their positions.
};

std::optional<AttentionFactors> attentionFactorsOf(const PlannedOp& op) {
  if (op.kind != "attention") return std::nullopt;
  const Letters letters(op);
  if (letters.operands.size() < 3) return std::nullopt;
  const std::string &query = letters.operands[0], &key = letters.operands[1];
  return AttentionFactors{
      factorsIn(op, key, [&](char letter) { return has(letters.result, letter); }),
      factorsIn(op, query, [&](char letter) { return !has(key, letter); }),
      factorsIn(op, key,
                [&](char letter) { return !has(query, letter) && !has(letters.result, letter); })};
}

// None if it splits no positions.
std::optional<ContextAttention> wayOf(const PlannedOp& op, const AttentionFactors& factors) {
  std::optional<ContextAttention> way;
  for (const size_t query : factors.queries) {
    for (const size_t key : factors.keys) {
      if (op.axes[query].empty() || op.sizes[query] != op.sizes[key]) continue;
      if (op.axes[query] == op.axes[key]) return ContextAttention::Ring;
      way = ContextAttention::Gather;
    }
  }
  return way;
}

template <class Key>
Key mostOf(const std::map<Key, double>& amounts) {
  return std::ranges::max_element(amounts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

// The factors that the weight lacks start with the batch's, and go on with the positions'.
std::optional<Counts> countsOf(const Plan& plan, const PlannedOp& op, int64_t rows) {
  if (op.kind != "dot") return std::nullopt;
  const Letters letters(op);
  const std::optional<size_t> at =
      letters.operands.size() == 2 ? weightOf(plan, op, letters) : std::nullopt;
  if (!at) return std::nullopt;
  const auto isNotWeights = [&](char letter) { return !has(letters.operands[*at], letter); };
  Counts counts = {1, 1, 1};
  auto& [data, tensor, context] = counts;
  for (const Axes& axes : op.axes) tensor *= plan.mesh.size(axes);
  for (const size_t factor : factorsIn(op, letters.operands[1 - *at], isNotWeights)) {
    const int64_t slices = plan.mesh.size(op.axes[factor]), size = op.sizes[factor];
    // One factor may hold both the rows and their positions.
    const bool isAllBatch = rows == 0 || (rows > 1 && size <= rows);
    const int64_t ofBatch = isAllBatch ? slices : std::gcd(slices, rows);
    if (rows > 0) rows = std::max<int64_t>(rows / size, 1);
    if (tensor % slices != 0) return std::nullopt;
    data *= ofBatch;
    context *= slices / ofBatch;
    tensor /= slices;
  }
  return counts;
}

// As the grouped products that do most of the work have them.
void addExperts(const Plan& plan, Parallelism& parallelism) {
  std::map<std::pair<int64_t, int64_t>, double> work;
  for (const PlannedOp& op : plan.ops) {
    if (op.experts.empty()) continue;
    const Letters letters(op);
    if (letters.operands.size() < 2) continue;
    std::pair<int64_t, int64_t> counts(1, 1);
    for (size_t factor = 0; factor < std::min(op.axes.size(), kFactorLetters.size()); ++factor) {
      const char letter = kFactorLetters[factor];
      if (!has(letters.operands[1], letter)) continue;
      (has(op.experts, letter) ? counts.first : counts.second) *= plan.mesh.size(op.axes[factor]);
    }
    work[counts] += elementsOf(op.sizes);
  }
  if (!work.empty()) std::tie(parallelism.expert, parallelism.expertTensor) = mostOf(work);
}

}  // namespace

std::optional<Parallelism> parallelismOf(const Plan& plan) {
  if (!plan.knowsDevices) return std::nullopt;
  if (plan.mesh.deviceCount() == 1) return Parallelism{.pipeline = plan.pipeline.stages};
  const int64_t rows = rowsOf(plan);
  std::map<Counts, double> inBlocks, outside;
  for (const PlannedOp& op : plan.ops) {
    if (const std::optional<Counts> counts = countsOf(plan, op, rows)) {
      (op.block ? inBlocks : outside)[*counts] += elementsOf(op.sizes);
    }
  }
  const std::map<Counts, double>& work = inBlocks.empty() ? outside : inBlocks;
  if (work.empty() && hasExperts(plan)) return parallelismOfInput(plan);
  if (work.empty()) return std::nullopt;
  const auto [data, tensor, context] = mostOf(work);
  Parallelism parallelism{.data = data,
                          .tensor = tensor,
                          .context = context,
                          .pipeline = plan.pipeline.stages,
                          .copies = plan.mesh.deviceCount() / (data * tensor * context),
                          .isMixed = work.size() > 1};
  addExperts(plan, parallelism);
  return parallelism;
}

Parallelism parallelismOfInput(const Plan& plan) {
  Parallelism parallelism{.pipeline = plan.pipeline.stages, .copies = plan.mesh.deviceCount()};
  addExperts(plan, parallelism);
  if (plan.inputs.empty()) return parallelism;
  const Shape& slices = plan.inputs.front().slices;
  for (size_t dim = 0; dim < slices.size(); ++dim) {
    const int64_t count = std::gcd(slices[dim], parallelism.copies);
    (dim == 0 ? parallelism.data : parallelism.context) *= count;
    parallelism.copies /= count;
  }
  return parallelism;
}

bool hasExperts(const Plan& plan) {
  return std::ranges::any_of(plan.ops, [](const PlannedOp& op) { return !op.experts.empty(); });
}

double assumedLoadOf(const Plan& plan) {
  Parallelism parallelism;
  addExperts(plan, parallelism);
  return parallelism.expert > 1 ? kAssumedLoad : 1;
}

std::string toString(const Parallelism& parallelism) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : {std::pair("data", parallelism.data),
                                    {"tensor", parallelism.tensor},
                                    {"context", parallelism.context},
                                    {"pipeline", parallelism.pipeline}}) {
    if (count > 1) parts.push_back(concat(name, " ", count));
  }
  if (parallelism.copies > 1) parts.push_back(concat(parallelism.copies, " copies of the work"));
  if (parts.empty()) return "one device";
  std::string text = (parallelism.isMixed ? "mostly " : "") + absl::StrJoin(parts, " x ");
  if (parallelism.expert > 1) text += concat(", experts split ", parallelism.expert, " ways");
  if (parallelism.expertTensor > 1)
    text += concat(", each expert split ", parallelism.expertTensor, " ways");
  return text;
}

const char* nameOf(ContextAttention way) {
  if (way == ContextAttention::Ring) return "ring";
  return way == ContextAttention::Heads ? "heads" : "gather";
}

std::optional<ContextAttention> contextAttentionOf(const Plan& plan) {
  const bool splitsSequence = parallelismOf(plan).value_or(Parallelism()).context > 1;
  std::map<std::optional<ContextAttention>, double> counts;
  for (const PlannedOp& op : plan.ops) {
    const std::optional<AttentionFactors> factors = attentionFactorsOf(op);
    if (!factors) continue;
    const std::optional<ContextAttention> way = wayOf(op, *factors);
    ++counts[way || !splitsSequence ? way : ContextAttention::Heads];
  }
  return counts.empty() ? std::nullopt : mostOf(counts);
}

std::optional<AttentionShape> attentionShapeOf(const Plan& plan) {
  const auto op = std::ranges::find(plan.ops, "attention", &PlannedOp::kind);
  const std::optional<AttentionFactors> factors =
      op == plan.ops.end() ? std::nullopt : attentionFactorsOf(*op);
  if (!factors) return std::nullopt;
  const int64_t rows = rowsOf(plan);
  const double positions = sizeOf(*op, factors->keys), heads = sizeOf(*op, factors->shared);
  if (rows < 1 || rows > INT32_MAX || std::max(positions, heads) > INT32_MAX) return std::nullopt;
  return AttentionShape{rows, static_cast<int64_t>(positions),
                        std::max<int64_t>(static_cast<int64_t>(heads) / rows, 1)};
}

}  // namespace partita
