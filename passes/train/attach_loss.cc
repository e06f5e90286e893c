#include <fnmatch.h>

#include "llvm/ADT/StringExtras.h"

#include "base/error.h"
#include "base/text.h"
#include "ir/annotations.h"
#include "ir/builder.h"
#include "ir/types.h"
#include "passes/graph_pass.h"
#include "passes/train/train.h"

namespace partita::passes {
namespace {

using ir::Function;

ir::OutputOp findOutput(mlir::ModuleOp graph, const std::string& wanted) {
  std::vector<std::string> names;
  for (ir::OutputOp output : ir::bodyOf(graph).getOps<ir::OutputOp>()) {
    if (wanted.empty() || output.getLabel() == wanted) return output;
    names.push_back(printable(output.getLabel().str()));
  }
  refuse("--loss-output ", printable(wanted), ": the model has no such output; it has ",
         names.empty() ? "none" : llvm::join(names, ", "));
}

void refuseReservedNames(mlir::ModuleOp graph) {
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!llvm::isa<ir::InputOp, ir::ParameterOp>(op)) continue;
    const std::string name = ir::nameOf(&op);
    if (name != training::kLabels && !name.starts_with(training::kReservedPrefix)) continue;
    refuse("--train: the model's ", ir::kindOf(&op), " ", printable(name),
           " has a name that training needs; export the model without it, or rename it");
  }
}

void markTrained(mlir::ModuleOp graph, const std::vector<std::string>& frozen) {
  std::set<std::string> unmatched(frozen.begin(), frozen.end());
  for (ir::ParameterOp parameter : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    const std::string name = parameter.getLabel().str();
    bool isTrained = isFloat(ir::dtypeOf(parameter)) && !parameter->hasAttr(ir::kDetachedAttr);
    for (const std::string& glob : frozen) {
      if (glob != name && fnmatch(glob.c_str(), name.c_str(), 0) != 0) continue;
      isTrained = false;
      unmatched.erase(glob);
    }
    ir::setRole(parameter, isTrained ? WeightRole::Parameter : WeightRole::Frozen);
  }
  if (unmatched.empty()) return;
  refuse("--freeze ", printable(*unmatched.begin()),
         ": matches no parameter; `partita plan` lists them");
}

mlir::Value squaredErrors(ir::Builder& builder, mlir::Value predicted) {
  const Shape shape = ir::shapeOf(predicted);
  const mlir::Value labels = builder.input(training::kLabels, shape, DType::F32);
  const Shape rows(shape.begin(), shape.begin() + (shape.empty() ? 0 : 1));
  Shape column(shape.size(), 1);
  std::ranges::copy(rows, column.begin());
  const mlir::Value isReal =
      builder.reshape(builder.input(training::kRealRows, rows, DType::Bool, 1), column);
  const mlir::Value error = builder.elementwise(
      Function::Select,
      {isReal, builder.elementwise(Function::Sub, {predicted, labels}), builder.scalar(0)});
  return builder.elementwise(Function::Mul, {error, error});
}

mlir::Value crossEntropies(ir::Builder& builder, mlir::Value logits, bool shifts) {
  Shape shape = ir::shapeOf(logits);
  shape.pop_back();
  mlir::Value labels = builder.input(training::kLabels, shape, DType::I64);
  if (shifts) {
    const int64_t length = std::exchange(shape.back(), 1);
    const mlir::Value last =
        builder.broadcast(builder.scalar(training::kIgnoredLabel, DType::I64), shape);
    labels = builder.concatenate({builder.slice(labels, -1, 1, length - 1), last}, -1);
  }
  return builder.crossEntropy(logits, labels);
}

void checkShape(ir::OutputOp output, Loss loss) {
  const Shape shape = output.getShape().vec();
  const char* need = nullptr;
  if (!isFloat(ir::dtypeOf(output.getValue()))) {
    need = "floats";
  } else if (loss == Loss::CrossEntropy && (shape.size() < 2 || shape.back() < 2)) {
    need = "logits of shape [rows, ..., classes], with at least 2 classes";
  } else if (loss == Loss::CausalLm && (shape.size() != 3 || shape[1] < 2 || shape[2] < 2)) {
    need = "logits of shape [batch, seq, vocabulary], with seq at least 2";
  }
  if (need == nullptr) return;
  refuse("--loss ", nameOf(loss), " needs ", need, ", but the output ",
         printable(output.getLabel().str()), " is ", output.getFileType().str(), toString(shape),
         "; name another with --loss-output");
}

}  // namespace

std::string attachLoss(mlir::ModuleOp graph, const TrainingJob& job) {
  refuseReservedNames(graph);
  markTrained(graph, job.frozen);
  ir::OutputOp output = findOutput(graph, job.lossOutput);
  checkShape(output, job.loss);
  std::string name = output.getLabel().str();

  ir::Builder builder(graph);
  builder.setScope("loss");
  const mlir::Value predicted = builder.reshape(output.getValue(), output.getShape().vec());
  const mlir::Value losses = job.loss == Loss::Mse
                                 ? squaredErrors(builder, predicted)
                                 : crossEntropies(builder, predicted, job.loss == Loss::CausalLm);
  for (ir::OutputOp old : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::OutputOp>())) {
    old.erase();
  }
  builder.output(kLossesOutput.str(), ir::Builder::name(losses, "loss"), DType::F32);
  eraseUnusedOps(graph);
  return name;
}

}  // namespace partita::passes
