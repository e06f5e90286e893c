#include "backend/program/schedule.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/graph/spelling.h"
#include "backend/kernels/printer.h"
#include "backend/program/modes.h"
#include "backend/program/overlap.h"
#include "base/error.h"

namespace partita::backend {
namespace {

// A view that is stored for a library bears the name of its reader, or of nothing.
std::string nameOf(const Fusion& fusion) {
  const std::string& name = fusion.roots.front().node->name;
  return name.empty() ? "copy" : name;
}

class Scheduler {
 public:
  explicit Scheduler(Target target) : target_(target) {}

  Statement launchOf(const Fusion& fusion) {
    const Kernel kernel = buildKernel(fusion);
    const KernelSource source = target_ == Target::Cpu ? printForCpu(kernel) : printForCuda(kernel);
    const auto [known, isNew] = names_.try_emplace(
        source.qualifiers + source.text,
        concat("k", schedule.kernels.size(), "_", identifierText(nameOf(fusion))));
    const std::string& name = known->second;
    if (isNew) schedule.kernels.push_back(source.qualifiers + " " + name + source.text);

    Call call{.work = workOf(kernel)};
    std::vector<std::string> arguments(kernel.buffers.size(), "@");
    for (const KernelBuffer& buffer : kernel.buffers)
      call.pointers.push_back({buffer.node, {}, buffer.isWritten});
    for (const Symbol& symbol : source.symbols) arguments.push_back(symbol.name());
    call.text = target_ == Target::Cpu
                    ? name + "("
                    : concat("launch(", name, ", ", source.grid, ", stream,\n       ");
    call.text += llvm::join(arguments, ", ") + ");";
    return {std::move(call), nameOf(fusion)};
  }

  Schedule schedule;

 private:
  Target target_;
  std::map<std::string, std::string> names_;
};

}  // namespace

Schedule scheduleStep(LocalGraph& graph, const Stages& stages, const Options& options) {
  Scheduler scheduler(options.target);
  std::vector<Statements>& byStage = scheduler.schedule.stages;
  byStage.resize(stages.each.size());
  if (options.training) markOnlyEvaluated(graph, stages);
  std::deque<Fusion> fusions = fuse(graph, options.fusion);
  std::optional<ir::Piece> piece;
  const auto add = [&](Statement statement) {
    statement.piece = piece;
    byStage[piece ? piece->stageIn(stages.pipeline) : 0].push_back(std::move(statement));
  };
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    if (node->kind == NodeKind::Piece) {
      piece = stages.pieceOf.at(node);
    } else if (node->kind == NodeKind::LoopEnd) {
      for (Statements& statements : byStage) {
        for (Statement& statement : statements) statement.isInLoop = true;
      }
    } else if (!node->call.text.empty()) {
      const bool isCollective =
          node->kind == NodeKind::Collective || node->kind == NodeKind::StageSum;
      add({node->call, node->name, isCollective ? 1 : 0, node->mayOverlap});
    } else if (!fusions.empty() && fusions.front().position == position) {
      add(scheduler.launchOf(fusions.front()));
      fusions.pop_front();
    }
  }
  for (Statements& statements : byStage) {
    if (options.training) assignModes(graph, stages, statements);
    // The CPU's ranks would only wait somewhere else.
    if (options.overlap && options.target == Target::Cuda) overlapCollectives(statements);
    for (auto [number, statement] : llvm::enumerate(statements)) statement.number = number;
  }
  return std::move(scheduler.schedule);
}

}  // namespace partita::backend
