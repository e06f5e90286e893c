#include <algorithm>
#include <iomanip>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "tools/partita/print.h"
#include "tools/partita/table.h"

namespace partita::cli {
namespace {

std::string formatError(double error) {
  return error == 0 ? "0" : concat(std::scientific, std::setprecision(1), error);
}

std::string describeWorst(const Comparison& comparison) {
  Shape index = rowMajorStrides(comparison.shape);
  for (size_t dim = 0; dim < index.size(); ++dim) {
    index[dim] = comparison.worst / index[dim] % comparison.shape[dim];
  }
  const std::string element = index.empty() ? "it" : "element " + toString(index);
  if (comparison.isNanInBoth()) return element + " is NaN, on one device too";
  return concat(std::setprecision(8), element, " is ", comparison.planned, ", but on one device ",
                comparison.onOneDevice);
}

void printFirstDifference(std::ostream& out, const Verification& verification) {
  if (!verification.firstDifference) {
    out << "No op's result differs when all are stored, so the fault is in fusion or in how the "
           "outputs are returned. Try --disable fusion.\n";
    return;
  }
  const Comparison& first = *verification.firstDifference;
  const bool isGradient =
      std::ranges::count(verification.outputs, first.name, &Comparison::name) > 0;
  if (verification.plan.training && isGradient && first.name != training::kLoss) {
    out << "The loss agrees. The first result of the backward pass that differs is "
        << printable(first.name) << ": " << describeWorst(first) << ".\n";
    return;
  }
  const std::vector<PlannedOp>& ops = verification.plan.ops;
  const auto op = std::ranges::find(ops, first.name, &PlannedOp::name);
  out << "The first op that " << (first.isNanInBoth() ? "gives NaN" : "differs") << " is "
      << printable(op == ops.end() ? first.name : asPin(op->name, op->tuples)) << ": "
      << describeWorst(first) << ".\n";
  if (first.isNanInBoth()) out << "A NaN proves nothing; give --inputs that suit the model.\n";
}

}  // namespace

void printCompilation(std::ostream& out, const Compilation& compilation,
                      const std::filesystem::path& folder, bool isBuilt) {
  out << (isBuilt ? "Built " : "Wrote the source of ") << printable((folder / "program").string())
      << " for " << counted(compilation.plan.devices(), concat(nameOf(compilation.target), " rank"))
      << " in " << nameOf(compilation.plan.dtype) << ".\nA step makes "
      << counted(compilation.launches, "launch") << " and "
      << counted(compilation.collectives, "collective") << ". A rank holds "
      << formatBytes(compilation.weightBytes)
      << (compilation.plan.training ? " of weights and optimizer state, and " : " of weights and ")
      << formatBytes(compilation.activationBytes)
      << (compilation.plan.training ? " of activations and gradients" : " of activations")
      << ".\nOn " << printable(compilation.plan.cluster.name)
      << " devices a step is predicted to take " << formatSeconds(compilation.plan.stepSeconds)
      << ".\n";
}

void printVerification(std::ostream& out, const Verification& verification) {
  out << "The plan for " << counted(verification.plan.devices(), "device") << " against one, in "
      << nameOf(verification.plan.dtype) << "; errors are fractions of an output's largest value\n";
  std::vector<Row> rows = {{"output", "shape", "error", "tolerance", ""}};
  for (const Comparison& output : verification.outputs) {
    rows.push_back({output.name, toString(output.shape), formatError(output.error),
                    formatError(output.tolerance),
                    output.agrees() ? "agrees" : "DIFFERS: " + describeWorst(output)});
  }
  printTable(out, "llrrl", rows);
  if (!verification.agrees()) printFirstDifference(out, verification);
}

void printRequirements(std::ostream& out, const std::vector<Requirement>& requirements) {
  std::vector<Row> rows = {{"needed", "state", ""}};
  for (const Requirement& requirement : requirements) {
    const bool isFound = !requirement.found.empty();
    rows.push_back({requirement.name, isFound ? "found" : "MISSING",
                    isFound ? requirement.found : requirement.without});
  }
  printTable(out, "lll", rows);
}

}  // namespace partita::cli
