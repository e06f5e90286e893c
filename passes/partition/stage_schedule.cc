// What a pipeline's ranks post in a whole step, from its graph and the turns of its stages.

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/partition/verify_collectives.h"

namespace partita::passes {
namespace {

using Kind = ir::Piece::Kind;

int64_t countOf(mlir::Value value) { return elementCount(ir::largestLocalShapeOf(value)); }

ir::Piece pieceOf(const ChunkTask& task) {
  return {task.kind == TaskKind::Forward ? Kind::Forward : Kind::Backward, task.chunk};
}

struct PieceFacts {
  std::vector<mlir::Operation*> waits;  // Collectives and sums over stages.
  int64_t sent = 0, received = 0;       // Elements.
};

class StageScheduler {
 public:
  StageScheduler(mlir::ModuleOp graph, const Pipeline& pipeline)
      : pipeline_(pipeline),
        width_(std::min<int64_t>(ir::meshOf(graph).deviceCount(), 2)),
        pieces_(ir::findPieces(graph)) {
    schedule_.ranks.resize(pipeline.stages * width_);
    for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
      PieceFacts& facts = facts_[pieces_.lookup(&op)];
      if (llvm::isa<ir::SendOp>(op)) facts.sent += countOf(op.getResult(0));
      if (llvm::isa<ir::ReceiveOp>(op)) facts.received += countOf(op.getResult(0));
      const bool startsRun = facts.waits.empty() || !isCollective(facts.waits.back());
      if (llvm::isa<ir::SumStagesOp>(op) || (isCollective(&op) && startsRun)) {
        facts.waits.push_back(&op);
      }
    }
  }

  int64_t width() const { return width_; }

  void addRank(int64_t stage, int64_t place, const std::vector<Turn>& turns) {
    stage_ = stage;
    place_ = place;
    for (const Turn& turn : turns) {
      for (const ChunkTask& task : turn.tasks) addPiece(pieceOf(task), task.microbatch);
      for (const ChunkTask& task : turn.sends) addMessage(task, true);
      for (const ChunkTask& task : turn.receives) addMessage(task, false);
      if (!calls().empty()) calls().back().goesWithNext = false;
    }
    addPiece({Kind::Finish, stage}, 0);
  }

  Schedule take() { return std::move(schedule_); }

 private:
  int64_t rankIn(int64_t stage) const { return stage * width_ + place_; }
  std::vector<Call>& calls() { return schedule_.ranks[rankIn(stage_)]; }

  // Messages and collectives go through different communicators, even among the same ranks.
  int groupOf(const std::vector<int64_t>& ranks, bool isMessage) {
    const auto [group, isNew] = groups_.try_emplace({ranks, isMessage}, schedule_.groups.size());
    if (isNew) schedule_.groups.push_back(ranks);
    return group->second;
  }

  int idOf(const void* what, int64_t microbatch, llvm::function_ref<std::string()> name) {
    const auto [id, isNew] = ids_.try_emplace({what, microbatch}, schedule_.names.size());
    if (isNew) schedule_.names.push_back(name());
    return id->second;
  }

  void addPiece(const ir::Piece& piece, int64_t microbatch) {
    for (mlir::Operation* op : facts_[piece].waits) {
      std::vector<int64_t> ranks;
      Call call{.type = ir::dtypeOf(op->getResult(0))};
      mlir::Operation* identity = op;
      if (auto collective = llvm::dyn_cast<ir::CollectiveOp>(op)) {
        for (int64_t place = 0; place < width_; ++place) ranks.push_back(stage_ * width_ + place);
        // Its sizes and its sources are checked on the whole mesh.
        call.kind = collective.kind();
        call.source = rankIn(stage_);
      } else {
        for (mlir::Value part : op->getOperands()) {
          ranks.push_back(rankIn(pieces_.lookup(part.getDefiningOp()).index));
        }
        identity = op->getOperand(0).getDefiningOp();
        call.sent = call.received = countOf(op->getResult(0));
      }
      call.id = idOf(identity, microbatch, [&] { return ir::nameOf(op); });
      call.group = groupOf(ranks, false);
      calls().push_back(call);
    }
  }

  void addMessage(const ChunkTask& task, bool sends) {
    const PieceFacts& from = facts_[pieceOf(task)];
    const Call call{.id = idOf(&from, task.microbatch, [&] { return "the " + toString(task); }),
                    .kind = ReshardKind::Send,
                    .group = groupOf({rankIn(pipeline_.stageOf(task.chunk)),
                                      rankIn(pipeline_.stageOf(task.nextChunk()))},
                                     true),
                    .sent = sends ? from.sent : 0,
                    .received = sends ? 0 : facts_[pieceOf(task).next()].received,
                    .goesWithNext = true};
    // An empty message is not sent.
    if (call.sent + call.received > 0) calls().push_back(call);
  }

  Pipeline pipeline_;
  int64_t width_;
  llvm::DenseMap<mlir::Operation*, ir::Piece> pieces_;
  std::map<ir::Piece, PieceFacts> facts_;
  std::map<std::pair<std::vector<int64_t>, bool>, int> groups_;
  llvm::DenseMap<std::pair<const void*, int64_t>, int> ids_;
  Schedule schedule_;
  int64_t stage_ = 0, place_ = 0;
};

}  // namespace

Schedule scheduleOfStages(mlir::ModuleOp graph, const PipelineSchedule& turns) {
  StageScheduler scheduler(graph, turns.pipeline);
  for (auto [stage, own] : llvm::enumerate(turns.stages)) {
    for (int64_t place = 0; place < scheduler.width(); ++place)
      scheduler.addRank(stage, place, own);
  }
  return scheduler.take();
}

}  // namespace partita::passes
