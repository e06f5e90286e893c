#include "passes/partition/verify_collectives.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "ir/dialect/verifier.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_VERIFYCOLLECTIVES
#include "passes/passes.h.inc"

namespace {

class ScheduleBuilder {
 public:
  explicit ScheduleBuilder(Mesh mesh) : mesh_(std::move(mesh)) {
    schedule_.ranks.resize(mesh_.deviceCount());
  }

  void add(ir::CollectiveOp op) {
    const Shape shape = ir::shapeOf(op->getResult(0));
    const Layout from = ir::layoutOf(op->getOperand(0));
    const Layout to = ir::layoutOf(op->getResult(0));
    const ReshardStep step = *describeStep(op.kind(), mesh_, from, to);
    const std::vector<int>& groups = groupsAlong(step.group);
    Call call{.id = static_cast<int>(schedule_.names.size()),
              .kind = step.kind,
              .type = ir::dtypeOf(op->getResult(0))};
    schedule_.names.push_back(ir::nameOf(op));
    for (int64_t rank = 0; rank < mesh_.deviceCount(); ++rank) {
      call.group = groups[rank];
      call.sent = elementCount(shapeOf(localBox(mesh_, from, shape, rank)));
      call.received = elementCount(shapeOf(localBox(mesh_, to, shape, rank)));
      if (step.kind == ReshardKind::Permute) {
        call.source = permuteSource(mesh_, step.group, step.targetGroup, rank);
      }
      schedule_.ranks[rank].push_back(call);
    }
  }

  Schedule take() { return std::move(schedule_); }

 private:
  // Each rank's group.
  const std::vector<int>& groupsAlong(const Axes& axes) {
    std::vector<int>& groups = groupsByAxes_[axes];
    if (!groups.empty()) return groups;
    groups.resize(mesh_.deviceCount());
    for (int64_t first = 0; first < mesh_.deviceCount(); ++first) {
      if (mesh_.index(first, axes) != 0) continue;
      std::vector<int64_t> members;
      for (int64_t index = 0; index < mesh_.size(axes); ++index) {
        members.push_back(mesh_.peer(first, axes, index));
        groups[members.back()] = static_cast<int>(schedule_.groups.size());
      }
      schedule_.groups.push_back(std::move(members));
    }
    return groups;
  }

  Mesh mesh_;
  Schedule schedule_;
  std::map<Axes, std::vector<int>> groupsByAxes_;
};

Schedule scheduleOfThose(mlir::ModuleOp graph,
                         llvm::function_ref<bool(mlir::Operation*)> isWanted) {
  const Mesh mesh = ir::meshOf(graph);
  if (const std::string fault = ir::findAxesFault(mesh, {}); !fault.empty()) refuse(fault);
  ScheduleBuilder builder(mesh);
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (llvm::isa<ir::ReshardOp>(op)) {
      refuse(ir::nameOf(&op), ": a reshard has no schedule; run partita-lower-reshards first");
    }
    if (isCollective(&op) && isWanted(&op)) builder.add(llvm::cast<ir::CollectiveOp>(op));
  }
  return builder.take();
}

}  // namespace

bool isCollective(mlir::Operation* op) {
  auto step = llvm::dyn_cast<ir::CollectiveOp>(op);
  return step && step.kind() != ReshardKind::Slice;
}

Schedule scheduleOf(mlir::ModuleOp graph) {
  return scheduleOfThose(graph, [](mlir::Operation*) { return true; });
}

void verifySchedule(const Schedule& schedule) {
  if (const std::string fault = findScheduleFault(schedule); !fault.empty()) fail(fault);
}

namespace {

struct VerifyCollectives : impl::VerifyCollectivesBase<VerifyCollectives> {
  void run(mlir::ModuleOp graph) override {
    markAllAnalysesPreserved();
    // A stage's ranks all run one list, so a collective that has met once will always meet.
    llvm::DenseSet<std::tuple<mlir::OperationName, mlir::Type, mlir::Type>> seen;
    verifySchedule(scheduleOfThose(graph, [&](mlir::Operation* op) {
      return seen.insert({op->getName(), op->getOperand(0).getType(), op->getResult(0).getType()})
          .second;
    }));

    for (const auto findFault : {ir::findPipelineFault, ir::findPieceFault}) {
      if (const std::string fault = findFault(graph); !fault.empty()) refuse(fault);
    }
    if (!ir::hasPieces(graph)) return;
    const bool trains = llvm::any_of(ir::bodyOf(graph).getOps<ir::PieceOp>(), [](ir::PieceOp op) {
      return ir::pieceOf(op).kind == ir::Piece::Kind::Backward;
    });
    // A step that trains also evaluates.
    for (const bool runsBackward : std::set{false, trains}) {
      const PipelineSchedule turns = partita::scheduleOf(ir::pipelineOf(graph), runsBackward);
      partita::verifySchedule(turns);
      verifySchedule(scheduleOfStages(graph, turns));
    }
  }
};

}  // namespace
}  // namespace partita::passes
