#include "backend/backend.h"

#include "llvm/ADT/SetVector.h"

#include "backend/emit/step_source.h"
#include "backend/emit/weight_files.h"
#include "backend/graph/generation.h"
#include "backend/step/program.h"
#include "base/support/checksum.h"
#include "base/support/files.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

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
  if (auto declared = llvm::dyn_cast<ir::DeclaredOp>(op)) {
    tensor.shape = declared.getShape().vec();
    tensor.fileType = declared.getFileType();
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

std::vector<MessageBuffer> unlessEmpty(const MessageBuffer& buffer) {
  return buffer.bytes == 0 ? std::vector<MessageBuffer>() : std::vector{buffer};
}

Manifest describeStage(const Program& program, int64_t stage, WeightFiles& files) {
  const BufferPlan& buffers = program.buffers[stage];
  Manifest manifest{.mesh = program.graph.mesh,
                    .groups = program.graph.groups,
                    .weightBytes = buffers.weightBytes,
                    .activationBytes = buffers.activationBytes};
  for (const Node* node : buffers.inputs) {
    auto input = llvm::cast<ir::InputOp>(node->op);
    manifest.inputs.push_back({placed(input, input, buffers.offsetOf(node)), input.getFill()});
    const std::map<const Node*, int64_t>& neutral = program.graph.neutralInputs;
    if (neutral.contains(node)) manifest.inputs.back().neutral = neutral.at(node);
  }
  for (const Node* node : program.stages.each[stage].nodes) {
    if (node->faultSlot != nullptr) {
      manifest.indexChecks.push_back(indexCheckOf(*node, buffers.offsetOf(node->faultSlot)));
    } else if (node->kind == NodeKind::StageSum) {
      const StageGroup group = program.stages.groupOf(*node);
      if (!llvm::is_contained(manifest.stageGroups, group)) manifest.stageGroups.push_back(group);
    }
  }
  for (Output output : program.stages.each[stage].outputs) {
    manifest.outputs.push_back(
        {placed(output.op, output.op.getValue(), buffers.offsetOf(output.node)),
         output.node->pitch});
  }
  for (const Node* node : buffers.weights) {
    manifest.weights.push_back({placed(node->op, node->op->getResult(0), buffers.offsetOf(node))});
    if (const Node* joint = buffers.jointOf.lookup(node)) {
      manifest.weights.back().rows = joint->interleavedRows;
      manifest.weights.back().rowPitch = joint->largestStoredCount() / joint->interleavedRows;
    }
    files.add(*node, manifest.weights.back());
  }
  for (const ChunkBuffers& chunk : buffers.chunks) {
    manifest.chunks.push_back({.forwardIn = unlessEmpty(chunk.slot),
                               .forwardOut = unlessEmpty(chunk.forwardOut),
                               .backwardIn = unlessEmpty(chunk.returned),
                               .backwardOut = unlessEmpty(chunk.backwardOut)});
  }
  return manifest;
}

std::vector<ProgramWeight> untrainedOf(mlir::ModuleOp model, const std::vector<Manifest>& stages,
                                       WeightFiles& files) {
  std::set<std::string> listed;
  for (const Manifest& stage : stages) {
    for (const ProgramWeight& weight : stage.weights) {
      if (weight.role == WeightRole::Parameter) listed.insert(weight.tensor.name);
    }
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

// Each once, in the graph's order.
template <class Op>
std::vector<std::string> labelsOf(mlir::ModuleOp graph) {
  llvm::SetVector<llvm::StringRef> labels;
  for (Op op : ir::bodyOf(graph).getOps<Op>()) labels.insert(op.getLabel());
  return {labels.begin(), labels.end()};
}

Manifest describe(mlir::ModuleOp graph, const Program& program, const Options& options,
                  WeightFiles& files) {
  int64_t batchRows = 0;
  if (!options.training) {
    batchRows = options.batchRows ? *options.batchRows : ir::independentBatchRows(graph);
  }
  std::vector<Manifest> stages;
  for (int64_t stage = 0; stage < std::ssize(program.buffers); ++stage) {
    Manifest& manifest = stages.emplace_back(describeStage(program, stage, files));
    manifest.training = options.training;
    manifest.batchRows = batchRows;
    manifest.weightSeed = options.randomWeights.value_or(0);
    manifest.cudaGraphs = options.cudaGraphs;
    describeGeneration(graph, manifest);
  }
  if (options.training && options.model) {
    stages.front().training->untrained = untrainedOf(options.model, stages, files);
  }
  if (!program.stages.isPipeline()) return std::move(stages.front());
  return joinStages(program.stages.pipeline, std::move(stages), labelsOf<ir::InputOp>(graph),
                    labelsOf<ir::OutputOp>(graph));
}

}  // namespace

Summary measureProgram(mlir::ModuleOp graph, const Options& options) {
  return summarize(Program(graph, options));
}

Summary writeProgram(mlir::ModuleOp graph, const Options& options,
                     const std::filesystem::path& folder) {
  const Program program(graph, options);
  WeightFiles files(folder, options.randomWeights.has_value());
  const std::string json = toJson(describe(graph, program, options, files));
  files.finish();
  writeFileAtomically(folder / "program.json", json);
  writeFileAtomically(folder / (options.target == Target::Cuda ? "step.cu" : "step.cc"),
                      stepSource(program.graph, program.stages, program.schedule, program.buffers,
                                 options.target, checksumOf(json)));
  return summarize(program);
}

}  // namespace partita::backend
