#include "passes/autodiff/trained_parameters.h"

#include "llvm/ADT/StringExtras.h"

#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"

namespace partita::passes {
namespace {

using Names = std::vector<std::string>;

bool matchesAny(const Names& globs, const Names& names) {
  return llvm::any_of(globs, [&](const std::string& glob) {
    return llvm::any_of(names,
                        [&](const std::string& name) { return matchesParameter(glob, name); });
  });
}

bool isChosen(const TrainingJob& job, const Names& names) {
  return !matchesAny(job.frozen, names) &&
         (job.trainable.empty() || matchesAny(job.trainable, names));
}

StackedName stackOf(ir::ParameterOp parameter) {
  return StackedName::of(parameter.getLabel(), parameter.getShape().vec());
}

Names namesOf(ir::ParameterOp parameter) {
  Names names =
      ir::isStacked(parameter) ? stackOf(parameter).members() : ir::moduleNamesOf(parameter);
  names.push_back(parameter.getLabel().str());
  return names;
}

bool isChosen(const TrainingJob& job, ir::ParameterOp parameter) {
  if (!ir::isStacked(parameter)) return isChosen(job, namesOf(parameter));
  const StackedName stack = stackOf(parameter);
  const std::vector<bool> frozen = stack.matchedBy(job.frozen);
  std::vector<bool> chosen = stack.matchedBy(job.trainable);
  for (size_t at = 0; at < chosen.size(); ++at) {
    chosen[at] = !frozen[at] && (job.trainable.empty() || chosen[at]);
  }
  return stack.areAll(chosen, job.trainable.empty() ? "--freeze"
                              : job.frozen.empty()  ? "--trainable"
                                                    : "--freeze and --trainable");
}

void refuseUnmatched(const char* flag, const Names& globs, const Names& names) {
  for (const std::string& glob : globs) {
    if (matchesAny({glob}, names)) continue;
    refuse(flag, " ", printable(glob), ": matches no parameter; `partita plan --ops` lists them");
  }
}

std::string listed(const Names& lines) {
  constexpr size_t kMostLines = 20;
  std::string text = "\n    " + llvm::join(llvm::ArrayRef(lines).take_front(kMostLines), "\n    ");
  return lines.size() > kMostLines ? concat(text, "\n    and ", lines.size() - kMostLines, " more")
                                   : text;
}

// The floats that the loss changes with.
llvm::DenseSet<mlir::Value> findReached(mlir::ModuleOp graph) {
  llvm::DenseSet<mlir::Value> reached;
  for (mlir::Operation& op : llvm::reverse(ir::bodyOf(graph))) {
    const bool isReached = op.getNumResults() == 0 || reached.contains(op.getResult(0));
    if (!isReached || op.hasAttr(ir::kDetachedAttr)) continue;
    for (const mlir::Value operand : op.getOperands()) {
      if (isFloat(ir::dtypeOf(operand))) reached.insert(operand);
    }
  }
  return reached;
}

void refuseLost(mlir::ModuleOp graph, const TrainingJob& job) {
  Names lines;
  for (const auto& [name, why] : ir::absentParametersOf(graph)) {
    if (!why.empty() && isChosen(job, Names{name}))
      lines.push_back(concat(printable(name), " ", why));
  }
  if (lines.empty()) return;
  refuse("--train: the exporter's optimizer did not keep these parameters, so the graph would not ",
         "train as the module does:", listed(lines),
         "\n  export the module with torch.onnx.export(..., optimize=False), or --freeze them; ",
         "--weights-as-stored trains the file's tensors as they are");
}

}  // namespace

Names allParameterNames(mlir::ModuleOp graph) {
  Names names;
  for (ir::ParameterOp parameter : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    llvm::append_range(names, namesOf(parameter));
  }
  llvm::append_range(names, llvm::make_first_range(ir::absentParametersOf(graph)));
  return names;
}

void markTrained(mlir::ModuleOp graph, const TrainingJob& job, const Names& allNames) {
  refuseUnmatched("--freeze", job.frozen, allNames);
  refuseUnmatched("--trainable", job.trainable, allNames);
  refuseLost(graph, job);
  const llvm::DenseSet<mlir::Value> reached = findReached(graph);
  Names unsettled;
  for (ir::ParameterOp parameter : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    if (parameter.getRole() == WeightRole::Statistic) continue;
    const std::string name = parameter.getLabel().str();
    // A glob passes over constants, and a whole name does not.
    if (llvm::is_contained(job.trainable, name)) parameter->removeAttr(ir::kDetachedAttr);
    const bool isTrained = isFloat(ir::dtypeOf(parameter)) &&
                           !parameter->hasAttr(ir::kDetachedAttr) && isChosen(job, parameter);
    if (isTrained && parameter->hasAttr(ir::kUnsettledAttr) && job.trainable.empty() &&
        reached.contains(parameter)) {
      unsettled.push_back(concat(printable(name), " ", toString(parameter.getShape().vec())));
    }
    parameter.setRole(isTrained ? WeightRole::Parameter : WeightRole::Frozen);
  }
  ir::dropWeightNotes(graph);
  if (unsettled.empty()) return;
  refuse("--train: the file does not say whether these initializers are parameters or constants:",
         listed(unsettled),
         "\n  give --freeze GLOB for the constants, and --trainable '*' if the others are ",
         "parameters; PyTorch's default exporter records which is which");
}

}  // namespace partita::passes
