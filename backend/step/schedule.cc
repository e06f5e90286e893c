#include "backend/step/schedule.h"

#include "llvm/ADT/StringExtras.h"

#include "backend/graph/spelling.h"
#include "backend/step/launch_groups.h"
#include "backend/step/modes.h"
#include "backend/step/overlap.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

class Scheduler {
 public:
  explicit Scheduler(Target target) : target_(target) {}

  Statement launchOf(const LaunchGroup& group) {
    const auto& [kernels, source, op] = group;
    const auto [known, isNew] =
        names_.try_emplace(source.qualifiers + source.text,
                           concat("k", schedule.kernels.size(), "_", identifierText(op)));
    const std::string& name = known->second;
    if (isNew) schedule.kernels.push_back(source.qualifiers + " " + name + source.text);

    const size_t copies = kernels.size();
    const bool isBatched = kernels[0].isBatched;
    Call call{.work = workOf(kernels[0])};
    for (double* sum : {&call.work.readBytes, &call.work.writtenBytes, &call.work.instructions}) {
      *sum *= static_cast<double>(copies);
    }
    std::vector<std::string> arguments;
    for (auto [at, buffer] : llvm::enumerate(kernels[0].buffers)) {
      for (const Kernel& kernel : kernels) {
        call.pointers.push_back({kernel.buffers[at].node, {}, buffer.isWritten});
      }
      arguments.push_back(
          !isBatched
              ? "@"
              : concat("Each<", buffer.isWritten ? "" : "const ", storageType(buffer.node->type),
                       ">{{", llvm::join(std::vector<std::string>(copies, "@"), ", "), "}}"));
    }
    for (const Symbol& symbol : source.symbols) arguments.push_back(symbol.name());
    if (isBatched) arguments.push_back(source.blocks);
    const std::string blocks =
        copies > 1 ? concat(copies, " * (", source.blocks, ")") : source.blocks;
    call.text = target_ == Target::Cpu ? name + "("
                                       : concat("launch(", name, ", ", blocks, ", ", source.threads,
                                                ", stream,\n            ");
    call.text += llvm::join(arguments, copies > 1 ? ",\n            " : ", ") + ");";
    Statement statement{std::move(call), op};
    statement.copies = copies;
    if (copies == 1) statement.overwrites = source.overwrites;
    return statement;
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
  const std::map<int64_t, LaunchGroup> groups = groupLaunches(graph, options);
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
      add({node->call, node->kind == NodeKind::Dot ? node->call.name : node->name,
           isCollective ? 1 : 0, node->mayOverlap});
    } else if (const auto group = groups.find(position); group != groups.end()) {
      add(scheduler.launchOf(group->second));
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
