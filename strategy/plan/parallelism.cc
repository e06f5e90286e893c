#include "strategy/plan/parallelism.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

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

// The factors that the weight lacks start with the batch's, and go on with the positions'.
std::optional<Counts> countsOf(const Plan& plan, const PlannedOp& op, int64_t rows) {
  const std::vector<std::string> operands =
      absl::StrSplit(op.factors.substr(0, op.factors.find("->")), ',');
  if (op.kind != "dot" || operands.size() != 2 || op.reads.size() != 2) return std::nullopt;
  const auto isWeight = [&](size_t at) { return std::ranges::count(op.parameters, op.reads[at]); };
  if (isWeight(0) == isWeight(1)) return std::nullopt;
  const std::string &weight = operands[isWeight(0) ? 0 : 1], &other = operands[isWeight(0) ? 1 : 0];
  Counts counts = {1, 1, 1};
  auto& [data, tensor, context] = counts;
  for (const Axes& axes : op.axes) tensor *= plan.mesh.size(axes);
  for (const char letter : other) {
    const size_t factor = kFactorLetters.find(letter);
    if (factor >= op.axes.size() || weight.find(letter) != std::string::npos) continue;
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

}  // namespace

std::optional<Parallelism> parallelismOf(const Plan& plan) {
  if (!plan.knowsDevices) return std::nullopt;
  if (plan.mesh.deviceCount() == 1) return Parallelism{.pipeline = plan.pipeline.stages};
  const int64_t rows = rowsOf(plan);
  std::map<Counts, double> inBlocks, outside;
  for (const PlannedOp& op : plan.ops) {
    if (const std::optional<Counts> counts = countsOf(plan, op, rows)) {
      (op.block ? inBlocks : outside)[*counts] += op.seconds;
    }
  }
  const std::map<Counts, double>& times = inBlocks.empty() ? outside : inBlocks;
  if (times.empty()) return std::nullopt;
  const auto [data, tensor, context] =
      std::ranges::max_element(times, {}, [](const auto& entry) { return entry.second; })->first;
  return Parallelism{.data = data,
                     .tensor = tensor,
                     .context = context,
                     .pipeline = plan.pipeline.stages,
                     .copies = plan.mesh.deviceCount() / (data * tensor * context),
                     .isMixed = times.size() > 1};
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
  return (parallelism.isMixed ? "mostly " : "") + absl::StrJoin(parts, " x ");
}

}  // namespace partita
