#include "backend/backend.h"

#include "backend/calls/calls.h"
#include "backend/program/step_source.h"
#include "backend/program/weight_files.h"
#include "base/files.h"
#include "ir/annotations.h"
#include "ir/dimension_classes.h"
#include "ir/types.h"

namespace partita::backend {
namespace {

// `op` declares the tensor, and `value` is what it holds.
PlacedTensor placed(mlir::Operation* op, mlir::Value value, int64_t offset) {
  PlacedTensor tensor{.name = ir::nameOf(op),
                      .shape = ir::shapeOf(value),
                      .fileType = ir::dtypeOf(value),
                      .factors = ir::shapeOf(value),
                      .layout = ir::layoutOf(value),
                      .type = ir::dtypeOf(value),
                      .offset = offset};
  if (const auto shape = op->getAttrOfType<mlir::DenseI64ArrayAttr>("shape")) {
    tensor.shape = shape.asArrayRef().vec();
    tensor.fileType = *ir::parseDType(op->getAttrOfType<mlir::StringAttr>("file_type"));
  }
  return tensor;
}

IndexCheck indexCheckOf(const Node& gather, int64_t offset) {
  IndexCheck check{.op = gather.name, .size = 1, .offset = offset};
  for (int factor : gather.indexed) check.size *= gather.dims[factor].size;
  std::vector<const Node*> pending = {gather.operands.back().node};
  llvm::DenseSet<const Node*> seen;
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (node->kind == NodeKind::Input) check.inputs.push_back(node->name);
    for (const Operand& operand : node->operands) pending.push_back(operand.node);
  }
  std::ranges::sort(check.inputs);
  return check;
}

Manifest describe(const LocalGraph& graph, const BufferPlan& buffers, WeightFiles& files) {
  Manifest manifest{.mesh = graph.mesh,
                    .groups = graph.groups,
                    .weightBytes = buffers.weightBytes,
                    .activationBytes = buffers.activationBytes};
  for (const Node* node : graph.order) {
    if (node->kind == NodeKind::Input) {
      auto input = llvm::cast<ir::InputOp>(node->op);
      manifest.inputs.push_back({placed(input, input, buffers.offsets.at(node)), input.getFill()});
    } else if (node->faultSlot != nullptr) {
      manifest.indexChecks.push_back(indexCheckOf(*node, buffers.offsets.at(node->faultSlot)));
    }
  }
  for (Output output : graph.outputs) {
    manifest.outputs.push_back(
        {placed(output.op, output.op.getValue(), buffers.offsets.at(output.node)),
         output.node->pitch});
  }
  for (const Node* node : buffers.weights) {
    manifest.weights.push_back(
        {placed(node->op, node->op->getResult(0), buffers.offsets.at(node))});
    files.add(*node, manifest.weights.back());
  }
  return manifest;
}

std::vector<ProgramWeight> untrainedOf(mlir::ModuleOp model, const Manifest& manifest,
                                       WeightFiles& files) {
  std::set<std::string> listed;
  for (const ProgramWeight& weight : manifest.weights) {
    if (weight.role == WeightRole::Parameter) listed.insert(weight.tensor.name);
  }
  std::vector<ProgramWeight> untrained;
  for (ir::ParameterOp op : ir::bodyOf(model).getOps<ir::ParameterOp>()) {
    if (!listed.insert(ir::nameOf(op)).second) continue;
    ProgramWeight& weight = untrained.emplace_back(ProgramWeight{placed(op, op, 0)});
    weight.tensor.type = weight.tensor.fileType;
    files.addParameter(op, weight);
    weight.role = WeightRole::Frozen;
  }
  return untrained;
}

StepCollective describeCollective(const LocalGraph& graph, const Node& node, bool isInLoop) {
  const ReshardStep step =
      *describeStep(llvm::cast<ir::CollectiveOp>(node.op).kind(), graph.mesh,
                    ir::layoutOf(node.op->getOperand(0)), ir::layoutOf(node.op->getResult(0)));
  const int64_t elements =
      std::max(countOf(node.operands[0].node->shape()).largest(), countOf(node.shape()).largest());
  return {step.kind, step.group, elements * byteWidth(node.type), isInLoop ? graph.microbatches : 1,
          node.name};
}

int64_t optimizerBytesOf(const BufferPlan& buffers) {
  int64_t bytes = 0, end = buffers.weightBytes;
  for (const Node* node : llvm::reverse(buffers.weights)) {
    const int64_t start = buffers.offsets.at(node);
    auto parameter = llvm::dyn_cast<ir::ParameterOp>(node->op);
    if (parameter && ir::roleOf(parameter) > WeightRole::Parameter) bytes += end - start;
    end = start;
  }
  return bytes;
}

Summary summarize(const LocalGraph& graph, const Schedule& schedule, const BufferPlan& buffers) {
  Summary summary{.kernels = std::ssize(schedule.kernels),
                  .weightBytes = buffers.weightBytes,
                  .activationBytes = buffers.activationBytes,
                  .optimizerBytes = optimizerBytesOf(buffers)};
  for (const Statement& statement : schedule.statements) {
    if (statement.mode == Mode::Evaluation || statement.isWait) continue;
    summary.collectives += statement.collectives;
    summary.launches += statement.collectives == 0 ? 1 : 0;
    for (const Pointer& pointer : statement.call.pointers) {
      if (!pointer.isWritten || pointer.node->kind != NodeKind::Collective) continue;
      summary.eachCollective.push_back(
          describeCollective(graph, *pointer.node, statement.isInLoop));
    }
  }
  return summary;
}

}  // namespace

Summary measureProgram(mlir::ModuleOp graph, const Options& options) {
  LocalGraph local(graph);
  prepareCalls(local, options);
  const Schedule schedule = scheduleStep(local, options);
  return summarize(local, schedule, planBuffers(local, schedule));
}

Summary writeProgram(mlir::ModuleOp graph, const Options& options,
                     const std::filesystem::path& folder) {
  LocalGraph local(graph);
  prepareCalls(local, options);
  const Schedule schedule = scheduleStep(local, options);
  const BufferPlan buffers = planBuffers(local, schedule);

  WeightFiles files(folder, options.randomWeights.has_value());
  Manifest manifest = describe(local, buffers, files);
  manifest.training = options.training;
  if (manifest.training && options.model) {
    manifest.training->untrained = untrainedOf(options.model, manifest, files);
  }
  files.finish();
  manifest.batchRows = options.training ? 0 : ir::independentBatchRows(graph);
  manifest.weightSeed = options.randomWeights.value_or(0);
  manifest.cudaGraphs = options.cudaGraphs;
  const std::string json = toJson(manifest);
  writeFileAtomically(folder / "program.json", json);
  writeFileAtomically(folder / (options.target == Target::Cuda ? "step.cu" : "step.cc"),
                      stepSource(local, schedule, buffers, options.target, checksumOf(json)));
  return summarize(local, schedule, buffers);
}

}  // namespace partita::backend
