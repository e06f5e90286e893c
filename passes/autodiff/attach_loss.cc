#include "llvm/ADT/StringExtras.h"

#include "base/program/labels.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/builder/builder.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/multi_label.h"
#include "ir/dialect/own_loss.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/balance.h"
#include "passes/autodiff/train.h"
#include "passes/autodiff/trained_parameters.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_ATTACHLOSS
#include "ir/dialect/packed_rows.h"
#include "passes/autodiff/steps.h"
#include "passes/passes.h.inc"

namespace {

using ir::Function;
using training::LabelColumn;

// An output, and the labels that it is compared with.
struct LossTerm {
  ir::OutputOp output;
  std::string labels;  // Empty if the output is the loss.
};

// The outputs by which transformers' heads with two losses are known, also in an ONNX file.
struct PairedHead {
  const char* outputs[2];
  const char* labels[2];
};

constexpr PairedHead kPairedHeads[] = {
    {{"start_logits", "end_logits"}, {training::kStartPositions, training::kEndPositions}},
    {{"prediction_logits", "seq_relationship_logits"},
     {training::kLabels, training::kNextSentenceLabel}}};

ir::OutputOp findOutput(mlir::ModuleOp graph, const std::string& wanted) {
  std::vector<std::string> names;
  for (ir::OutputOp output : ir::bodyOf(graph).getOps<ir::OutputOp>()) {
    if (ir::isNextValue(output)) continue;
    if (wanted.empty() || output.getLabel() == wanted) return output;
    names.push_back(printable(output.getLabel().str()));
  }
  refuse("--loss-output ", printable(wanted), ": the model has no such output; it has ",
         names.empty() ? "none" : llvm::join(names, ", "));
}

std::vector<LossTerm> findTerms(mlir::ModuleOp graph, const TrainingJob& job) {
  if (job.loss == Loss::Output) return {{findOutput(graph, job.lossOutput), ""}};
  std::map<std::string, ir::OutputOp> outputs;
  for (ir::OutputOp op : ir::bodyOf(graph).getOps<ir::OutputOp>()) outputs[ir::nameOf(op)] = op;
  for (const auto& [names, labels] : kPairedHeads) {
    if (!job.lossOutput.empty() || !outputs.contains(names[0]) || !outputs.contains(names[1])) {
      continue;
    }
    if (job.loss != Loss::CrossEntropy) {
      refuse("--loss ", nameOf(job.loss), " would train only one of ", names[0], " and ", names[1],
             "; use --loss cross-entropy for both, or name one with --loss-output");
    }
    return {{outputs[names[0]], labels[0]}, {outputs[names[1]], labels[1]}};
  }
  return {{findOutput(graph, job.lossOutput), training::kLabels}};
}

void refuseReservedNames(mlir::ModuleOp graph, const std::vector<LossTerm>& terms) {
  std::set<std::string> reserved;
  for (const LossTerm& term : terms) {
    if (term.labels.empty()) continue;
    reserved.insert({term.labels, training::kLabels, training::kNextSentenceLabel});
  }
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!llvm::isa<ir::GivenOp>(op)) continue;
    const std::string name = ir::nameOf(&op);
    // An importer may ask whether the step trains.
    if (name == training::kDrops && op.hasAttr("fill")) continue;
    if (!reserved.contains(name) && !name.starts_with(training::kReservedPrefix)) continue;
    refuse("--train: the model's ", ir::kindOf(&op), " ", printable(name),
           " has a name that training needs; export the model without it, or rename it");
  }
}

// One number a row, in a shape that broadcasts to `shape`.
mlir::Value asColumn(ir::Builder& builder, mlir::Value rows, const Shape& shape) {
  Shape column(shape.size(), 1);
  std::ranges::copy(ir::shapeOf(rows), column.begin());
  return builder.reshape(rows, column);
}

// 0 in the rows that are padding.
mlir::Value inRealRows(ir::Builder& builder, mlir::Value value) {
  const Shape shape = ir::shapeOf(value);
  const Shape rows(shape.begin(), shape.begin() + (shape.empty() ? 0 : 1));
  const mlir::Value isReal = builder.input(training::kRealRows, rows, DType::Bool, 1);
  return builder.elementwise(Function::Select,
                             {asColumn(builder, isReal, shape), value, builder.scalar(0)});
}

mlir::Value squaredErrors(ir::Builder& builder, mlir::Value predicted) {
  const mlir::Value labels = builder.input(training::kLabels, ir::shapeOf(predicted), DType::F32);
  const mlir::Value error =
      inRealRows(builder, builder.elementwise(Function::Sub, {predicted, labels}));
  return builder.elementwise(Function::Mul, {error, error});
}

// log(1 + exp(x)) - x * label.
mlir::Value binaryCrossEntropies(ir::Builder& builder, mlir::Value logits) {
  const mlir::Value labels = builder.input(training::kLabels, ir::shapeOf(logits), DType::F32);
  const mlir::Value softplus = builder.elementwise(Function::Softplus, {logits});
  const mlir::Value product = builder.elementwise(Function::Mul, {logits, labels});
  return inRealRows(builder, builder.elementwise(Function::Sub, {softplus, product}));
}

mlir::Value predictionOf(ir::Builder& builder, ir::OutputOp output) {
  return builder.reshape(output.getValue(), output.getShape().vec());
}

mlir::Value labelsOfPositions(ir::Builder& builder, mlir::Value positions, int64_t length) {
  const auto integer = [&](int64_t value) { return builder.integer(value).value; };
  const mlir::Value isInside = builder.elementwise(Function::Less, {positions, integer(length)});
  const mlir::Value raised = builder.elementwise(Function::Max, {positions, integer(0)});
  return builder.elementwise(Function::Select,
                             {isInside, raised, integer(training::kIgnoredLabel)});
}

// The weighted terms, in the shape of the first. The second has one label a row, and its loss is
// spread over that row.
mlir::Value pairedCrossEntropies(ir::Builder& builder, const std::vector<LossTerm>& terms) {
  Shape shape = ir::OutputOp(terms[0].output).getShape().vec();
  const std::vector<LabelColumn> columns = training::labelColumns(
      shape.back(),
      [&](const std::string& name) { return name == terms[0].labels || name == terms[1].labels; });
  shape.pop_back();
  const Shape rows = {shape[0]};
  if (ir::OutputOp second = terms[1].output;
      second.getShape().vec() != Shape{shape[0], columns[1].classes}) {
    refuse("--loss cross-entropy needs the output ", ir::nameOf(second), " to have the shape ",
           toString(Shape{shape[0], columns[1].classes}), ", not ",
           toString(second.getShape().vec()), "; name one output with --loss-output");
  }
  std::vector<mlir::Value> losses;
  for (auto [term, column] : llvm::zip(terms, columns)) {
    mlir::Value labels = builder.input(column.name, losses.empty() ? shape : rows, DType::I64);
    if (column.holdsPositions) labels = labelsOfPositions(builder, labels, column.classes);
    losses.push_back(builder.crossEntropy(predictionOf(builder, term.output), labels));
  }
  const double spread = static_cast<double>(shape[0]) / static_cast<double>(elementCount(shape));
  losses[1] = builder.elementwise(Function::Mul,
                                  {asColumn(builder, losses[1], shape), builder.scalar(spread)});
  for (auto [loss, column] : llvm::zip(losses, columns)) {
    const mlir::Value weight = builder.input(column.weightName(), rows, DType::F32, 1);
    loss = builder.elementwise(Function::Mul, {loss, asColumn(builder, weight, shape)});
  }
  return builder.elementwise(Function::Add, losses);
}

// A document's first token is predicted from nothing. The positions may be null.
mlir::Value withinDocuments(ir::Builder& builder, mlir::Value labels, mlir::Value positions) {
  if (!positions) return labels;
  const mlir::Value starts =
      builder.elementwise(Function::Equal, {positions, builder.integer(0).value});
  return builder.elementwise(Function::Select,
                             {starts, builder.integer(training::kIgnoredLabel).value, labels});
}

// Null unless the rows are packed.
mlir::Value packedPositionsOf(mlir::ModuleOp graph) {
  if (!graph->hasAttr(ir::kPackedAttr)) return nullptr;
  ir::InputOp positions = train::findInput(graph, training::kPositions);
  if (!positions) refuse("the graph's rows are packed, but it has no input ", training::kPositions);
  return positions.getResult();
}

mlir::Value crossEntropies(ir::Builder& builder, mlir::Value logits, bool shifts,
                           mlir::Value positions) {
  Shape shape = ir::shapeOf(logits);
  shape.pop_back();
  mlir::Value labels = builder.input(training::kLabels, shape, DType::I64);
  if (shifts) {
    labels = withinDocuments(builder, labels, positions);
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
  } else if (loss == Loss::Output && elementCount(shape) != 1) {
    need = "a single number";
  } else if (loss == Loss::CrossEntropy && !output->hasAttr(ir::kMultiLabelAttr) &&
             (shape.size() < 2 || shape.back() < 2)) {
    need = "logits of shape [rows, ..., classes], with at least 2 classes";
  } else if (loss == Loss::CausalLm && (shape.size() != 3 || shape[1] < 2 || shape[2] < 2)) {
    need = "logits of shape [batch, seq, vocabulary], with seq at least 2";
  }
  if (need == nullptr) return;
  refuse("--loss ", nameOf(loss), " needs ", need, ", but the output ",
         printable(output.getLabel().str()), " is ", nameOf(output.getFileType()), toString(shape),
         "; name another with --loss-output, or use another loss");
}

mlir::Value buildLosses(ir::Builder& builder, const std::vector<LossTerm>& terms, Loss loss) {
  if (terms.size() > 1) return pairedCrossEntropies(builder, terms);
  if (loss == Loss::Output) {
    return builder.cast(builder.reshape(ir::OutputOp(terms[0].output).getValue(), {}), DType::F32);
  }
  const mlir::Value predicted = predictionOf(builder, terms[0].output);
  if (loss == Loss::Mse) return squaredErrors(builder, predicted);
  if (terms[0].output->hasAttr(ir::kMultiLabelAttr))
    return binaryCrossEntropies(builder, predicted);
  const auto graph = terms[0].output->getParentOfType<mlir::ModuleOp>();
  return crossEntropies(builder, predicted, loss == Loss::CausalLm, packedPositionsOf(graph));
}

struct AttachLoss : impl::AttachLossBase<AttachLoss> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    const TrainingJob job{.loss = loss,
                          .lossOutput = lossOutput,
                          .frozen = {frozen.begin(), frozen.end()},
                          .trainable = {trainable.begin(), trainable.end()}};
    const std::vector<LossTerm> terms = findTerms(graph, job);
    refuseReservedNames(graph, terms);
    const std::vector<std::string> parameterNames = allParameterNames(graph);
    for (const LossTerm& term : terms) checkShape(term.output, job.loss);

    ir::Builder builder(graph);
    builder.setScope("loss");
    const mlir::Value losses = buildLosses(builder, terms, job.loss);
    for (ir::OutputOp old : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::OutputOp>())) {
      if (!ir::isNextValue(old)) old.erase();
    }
    if (job.loss == Loss::Output) {
      graph->setAttr(ir::kOwnLossAttr, mlir::UnitAttr::get(graph.getContext()));
    } else {
      ir::Builder::name(losses, "loss");
    }
    builder.output(kLossesOutput.str(), losses, DType::F32);
    ir::eraseUnusedOps(graph);
    markTrained(graph, job, parameterNames);
  }
};

}  // namespace

void attachLoss(mlir::ModuleOp graph, const TrainingJob& job) {
  const AttachLossOptions options{job.loss,
                                  job.lossOutput,
                                  {job.frozen.begin(), job.frozen.end()},
                                  {job.trainable.begin(), job.trainable.end()}};
  runPasses(graph, {[&] { return createAttachLoss(options); }});
  train::weighRouters(graph, job.routerLoss);
}

}  // namespace partita::passes
