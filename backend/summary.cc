#include "backend/summary.h"

#include "backend/step/timeline.h"
#include "backend/step/weight_casts.h"

namespace partita::backend {
namespace {

StageSummary summarizeMemory(step::StageOp stage) {
  StageSummary summary{.weightBytes = static_cast<int64_t>(*stage.getWeightBytes()),
                       .activationBytes = static_cast<int64_t>(*stage.getActivationBytes()),
                       .slotBytes = static_cast<int64_t>(stage.getSlotBytes().value_or(0)),
                       .livePeakBytes = static_cast<int64_t>(*stage.getLivePeakBytes())};
  for (step::BufferOp buffer : stage.getBody()->getOps<step::BufferOp>()) {
    if (buffer.getKind() != step::BufferKind::Optimizer) continue;
    summary.optimizerBytes += step::paddedBytes(buffer);
  }
  return summary;
}

class Lister {
 public:
  Lister(step::ProgramOp program, Summary& summary)
      : mesh_(program.mesh()), microbatches_(program.pipeline().microbatches), summary_(summary) {}

  void listLaunches(step::StageOp op, int64_t stage) {
    std::vector<int64_t> lastOnMain;
    std::vector<step::Occurrence> all = step::unroll(op);
    for (auto [place, each] : llvm::enumerate(all)) {
      Launch& launch = summary_.stages[stage].launches.emplace_back(launchOf(each));
      if (launch.stream != Stream::Main) {
        launch.waitsFor = lastOnMain;
      } else if (launch.turns > 0) {
        lastOnMain = {static_cast<int64_t>(place)};
      }
      if (launch.turns == 0) continue;
      for (const step::Transfer transfer : each.transfers())
        list(transfer, each.turn, stage, launch);
    }
  }

  int64_t kernels() const { return kernelWork_.size(); }

 private:
  Launch launchOf(step::Occurrence& each) {
    Launch launch{.name = each.name(),
                  .turns = !each.runsIn(true)                                 ? 0
                           : each.isInLoop && !step::runsOnce(each.statement) ? microbatches_
                                                                              : 1,
                  .isInLoop = each.isInLoop};
    launch.turns *= launch.ringTurns = each.ringTurns;
    if (each.piece) launch.piece = each.piece.piece();
    if (auto start = llvm::dyn_cast<step::StartOp>(*each.statement))
      launch.stream = start.getStream();
    if (each.start) {
      launch.name = "waiting for " + launch.name;
      launch.isWait = true;
      launch.waitsFor = {static_cast<int64_t>(*each.start)};
    }
    if (auto op = llvm::dyn_cast<step::LaunchOp>(*each.statement)) {
      launch.copies = op.copies();
      // A deep model launches few kernels very often.
      const auto [work, isNew] = kernelWork_[op.getKernelAttr()].try_emplace(launch.copies);
      if (isNew) work->second = op.work();
      launch.work = work->second;
    } else {
      launch.work = each.statement.work();
    }
    for (auto [buffer, isWritten] : step::accessesOf(each.statement, each.turn)) {
      if (!isWritten) continue;
      launch.results.push_back(
          {buffer.getLabel().str(), buffer.usualBytes(), buffer.getOverwrites()});
    }
    return launch;
  }

  void list(step::Transfer transfer, int64_t turn, int64_t stage, Launch& launch) {
    const step::Exchange exchange = transfer.exchange(mesh_);
    const std::string name = labelOf(llvm::cast<step::Statement>(*transfer), turn).str();
    const int64_t bytes = std::max(exchange.sent.largest(), exchange.received.largest()) *
                          byteWidth(step::elementOf(transfer.getOut()));
    if (!exchange.stages.empty()) {
      launch.stageSum = {exchange.stages, bytes, name};
      if (exchange.stages.front() == stage) summary_.stageSums.push_back(*launch.stageSum);
      return;
    }
    StepCollective collective{exchange.kind, exchange.group, bytes, launch.turns, name, stage};
    for (const mlir::Value staging : transfer->getOperands().drop_front(2)) {
      collective.stagedBytes.push_back(
          static_cast<int64_t>(step::bufferOf(staging, turn).getBytes()));
    }
    launch.collectives.push_back(summary_.eachCollective.emplace_back(std::move(collective)));
  }

  Mesh mesh_;
  int64_t microbatches_;
  Summary& summary_;
  llvm::DenseMap<mlir::Attribute, std::map<int64_t, Work>> kernelWork_;  // By copies.
};

}  // namespace

Summary summarize(step::ProgramOp program) {
  Summary summary;
  Lister lister(program, summary);
  for (auto [index, stage] : llvm::enumerate(stagesOf(program))) {
    summary.stages.push_back(summarizeMemory(stage));
    lister.listLaunches(stage, index);
  }
  summary.kernels = lister.kernels();
  const Pipeline pipeline = program.pipeline();
  for (auto [piece, op] : piecesOf(program)) {
    const int64_t stage = piece.stageIn(pipeline);
    step::Message message = sentBy(op);
    if (message.parts.empty()) continue;
    summary.sends.push_back({stage, piece.index, piece.kind == ir::Piece::Kind::Backward,
                             message.bytes, pipeline.microbatches,
                             message.parts.front().first.getLabel().str()});
  }

  const auto fullest = std::ranges::max_element(summary.stages, {}, [](const StageSummary& stage) {
    return stage.weightBytes + stage.activationBytes;
  });
  summary.weightBytes = fullest->weightBytes;
  summary.activationBytes = fullest->activationBytes;
  summary.optimizerBytes = fullest->optimizerBytes;
  for (const Launch& launch : fullest->launches) {
    if (launch.turns == 0 || launch.isWait) continue;
    const int64_t collectives = std::ssize(launch.collectives) + (launch.stageSum ? 1 : 0);
    summary.collectives += collectives;
    summary.launches += collectives == 0 ? 1 : 0;
  }
  return summary;
}

}  // namespace partita::backend
