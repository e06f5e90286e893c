#include "backend/step/program.h"

#include "backend/calls/calls.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::backend {
namespace {

StepCollective describeCollective(const LocalGraph& graph, const Node& node, bool isInLoop) {
  const ReshardStep step =
      *describeStep(llvm::cast<ir::CollectiveOp>(node.op).kind(), graph.mesh,
                    ir::layoutOf(node.op->getOperand(0)), ir::layoutOf(node.op->getResult(0)));
  const int64_t elements =
      std::max(countOf(node.operands[0].node->shape()).largest(), countOf(node.shape()).largest());
  StepCollective collective{step.kind, step.group, elements * byteWidth(node.type),
                            isInLoop ? graph.microbatches : 1, node.name};
  for (const Pointer& staging : llvm::drop_begin(node.call.pointers, 2)) {
    collective.stagedBytes.push_back(staging.node->largestStoredCount() * byteWidth(node.type));
  }
  return collective;
}

int64_t optimizerBytesOf(const BufferPlan& buffers) {
  int64_t bytes = 0, end = buffers.weightBytes;
  for (const Node* node : llvm::reverse(buffers.weights)) {
    const int64_t start = buffers.offsetOf(node);
    auto parameter = llvm::dyn_cast<ir::ParameterOp>(node->op);
    if (parameter && parameter.getRole() > WeightRole::Parameter) bytes += end - start;
    end = start;
  }
  return bytes;
}

StageSummary summarizeMemory(const BufferPlan& buffers) {
  StageSummary summary{buffers.weightBytes, buffers.activationBytes, optimizerBytesOf(buffers)};
  summary.livePeakBytes = buffers.livePeakBytes;
  for (const ChunkBuffers& chunk : buffers.chunks) {
    for (const MessageBuffer& ring : {chunk.slot, chunk.returned}) {
      summary.slotBytes += ring.slots * ring.stride;
    }
  }
  return summary;
}

bool runsInTraining(const Statement& statement) {
  return statement.mode != Mode::Evaluation && !statement.isWait;
}

void listStatements(const Program& program, int64_t stage, Summary& summary) {
  std::deque<int64_t> inFlight;
  std::vector<int64_t> lastOnMain;
  for (const Statement& statement : program.schedule.stages[stage]) {
    const int64_t turns = statement.isInLoop ? program.graph.microbatches : 1;
    Launch& launch = summary.stages[stage].launches.emplace_back(
        Launch{statement.isWait ? "waiting for " + statement.name : statement.name,
               statement.call.work, statement.mode == Mode::Evaluation ? 0 : turns});
    launch.isWait = statement.isWait;
    launch.copies = statement.copies;
    for (const auto& [node, offset, isWritten] : statement.call.pointers) {
      if (!isWritten || statement.isWait) continue;
      launch.results.push_back({node->name, static_cast<int64_t>(node->usualBytes()),
                                program.buffers[stage].overwriters.contains(node)});
    }
    launch.isInLoop = statement.isInLoop;
    launch.piece = statement.piece;
    if (statement.isBucket) {
      launch.stream = Stream::Side;
      launch.waitsFor = lastOnMain;
      inFlight.push_back(statement.number);
    } else if (launch.turns > 0) {
      lastOnMain = {statement.number};
    }
    if (statement.isWait) {
      launch.waitsFor = {inFlight.front()};
      inFlight.pop_front();
    }
    if (!runsInTraining(statement)) continue;
    for (const auto& [node, offset, isWritten] : statement.call.pointers) {
      if (isWritten && node->kind == NodeKind::Collective) {
        summary.eachCollective.push_back(
            describeCollective(program.graph, *node, statement.isInLoop));
        summary.eachCollective.back().stage = stage;
        launch.collectives.push_back(summary.eachCollective.back());
      } else if (isWritten && node->kind == NodeKind::StageSum) {
        const StageGroup group = program.stages.groupOf(*node);
        launch.stageSum = {group, node->largestStoredCount() * byteWidth(node->type), node->name};
        if (group.front() == stage) summary.stageSums.push_back(*launch.stageSum);
      }
    }
  }
}

}  // namespace

Program::Program(mlir::ModuleOp partitioned, const Options& options) : graph(partitioned) {
  prepareCalls(graph, options);
  stages = findStages(graph, ir::pipelineOf(partitioned));
  schedule = scheduleStep(graph, stages, options);
  buffers = planBuffers(stages, schedule, options.training.has_value());
}

Summary summarize(const Program& program) {
  Summary summary{.kernels = std::ssize(program.schedule.kernels)};
  for (auto [stage, buffers] : llvm::enumerate(program.buffers)) {
    summary.stages.push_back(summarizeMemory(buffers));
    listStatements(program, stage, summary);
  }
  const Pipeline& pipeline = program.stages.pipeline;
  for (const auto& [piece, message] : program.stages.messages) {
    summary.sends.push_back({piece.stageIn(pipeline), piece.index,
                             piece.kind == ir::Piece::Kind::Backward, message.bytes,
                             pipeline.microbatches, message.name});
  }

  const auto fullest = std::ranges::max_element(summary.stages, {}, [](const StageSummary& stage) {
    return stage.weightBytes + stage.activationBytes;
  });
  summary.weightBytes = fullest->weightBytes;
  summary.activationBytes = fullest->activationBytes;
  summary.optimizerBytes = fullest->optimizerBytes;
  for (const Statement& statement : program.schedule.stages[fullest - summary.stages.begin()]) {
    if (!runsInTraining(statement)) continue;
    summary.collectives += statement.collectives;
    summary.launches += statement.collectives == 0 ? 1 : 0;
  }
  return summary;
}

}  // namespace partita::backend
