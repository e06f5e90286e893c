// A kernel only ever moves to an earlier launch.

#include "backend/kernels/hazards.h"
#include "backend/step/passes.h"
#include "backend/step/timeline.h"
#include "backend/step/weight_casts.h"
#include "runtime/kernels/batch.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_GROUPLAUNCHES
#include "backend/step/passes.h.inc"

namespace {

// A launch's parameters hold 4 KiB.
constexpr size_t kMostBuffersInBatch = 14;
// What is written early takes memory for longer.
constexpr int64_t kLargestEarlyResult = 1 << 16;

bool mayRunEarly(LaunchOp launch, const Accesses& accesses) {
  const auto isCheap = [](Access access) {
    return !access.isWritten || access.buffer.isWeight() ||
           access.buffer.getKind() == BufferKind::Sum ||
           access.buffer.usualBytes() <= kLargestEarlyResult;
  };
  return launch.copies() == 1 && accesses.size() <= kMostBuffersInBatch &&
         llvm::all_of(accesses, isCheap);
}

// The first takes the buffers of all.
void join(llvm::ArrayRef<LaunchOp> group) {
  LaunchOp first = group.front();
  llvm::SmallVector<mlir::Value> buffers;
  for (unsigned parameter = 0; parameter < first->getNumOperands(); ++parameter) {
    for (LaunchOp launch : group) buffers.push_back(launch->getOperand(parameter));
  }
  first->setOperands(buffers);
  first.removeOverwritesAttr();
  for (LaunchOp launch : group.drop_front()) launch.erase();
}

void groupLaunches(llvm::ArrayRef<Statement> run) {
  std::map<int64_t, std::vector<LaunchOp>> groups;
  // The places of the groups that have room, by what their launches have in common.
  llvm::DenseMap<std::tuple<mlir::Attribute, Mode, int>, std::set<int64_t>> open;
  Hazards hazards;
  for (int64_t position = 0; position < std::ssize(run); ++position) {
    auto launch = llvm::dyn_cast<LaunchOp>(*run[position]);
    // Moving past a call would undo the order that overlaps collectives.
    if (!launch) {
      hazards.fence(position);
      continue;
    }
    const Accesses accesses = accessesOf(launch);
    int64_t at = position;
    if (mayRunEarly(launch, accesses)) {
      int64_t needed = -1;
      for (const auto& [buffer, isWritten] : accesses) {
        needed = std::max(needed, hazards.lastNeededBy(buffer, isWritten));
      }
      std::set<int64_t>& alike =
          open[{launch.getKernelAttr(), launch.getMode(), runsOnce(launch) ? 1 : 0}];
      const auto earlier = alike.upper_bound(needed);
      at = earlier == alike.end() ? *alike.insert(position).first : *earlier;
      groups[at].push_back(launch);
      if (groups[at].size() == kernels::kMostInBatch) alike.erase(at);
    }
    for (const auto& [buffer, isWritten] : accesses) hazards.note(buffer, isWritten, at);
  }
  for (const auto& [position, group] : groups) {
    if (group.size() > 1) join(group);
  }
}

struct GroupLaunches : impl::GroupLaunchesBase<GroupLaunches> {
  void runOn(ProgramOp program) override { llvm::for_each(runsOf(program), groupLaunches); }
};

}  // namespace
}  // namespace partita::backend::step
