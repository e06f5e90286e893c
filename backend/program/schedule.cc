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

  void addKernel(const Fusion& fusion) {
    const Kernel kernel = buildKernel(fusion);
    const KernelSource source = target_ == Target::Cpu ? printForCpu(kernel) : printForCuda(kernel);
    const auto [known, isNew] = names_.try_emplace(
        source.qualifiers + source.text,
        concat("k", schedule.kernels.size(), "_", identifierText(nameOf(fusion))));
    const std::string& name = known->second;
    if (isNew) schedule.kernels.push_back(source.qualifiers + " " + name + source.text);

    Call call;
    std::vector<std::string> arguments(kernel.buffers.size(), "@");
    for (const KernelBuffer& buffer : kernel.buffers)
      call.pointers.push_back({buffer.node, {}, buffer.isWritten});
    for (const Symbol& symbol : source.symbols) arguments.push_back(symbol.name());
    call.text = target_ == Target::Cpu
                    ? name + "("
                    : concat("launch(", name, ", ", source.grid, ", stream,\n       ");
    call.text += llvm::join(arguments, ", ") + ");";
    schedule.statements.push_back({std::move(call), nameOf(fusion)});
  }

  Schedule schedule;

 private:
  Target target_;
  std::map<std::string, std::string> names_;
};

}  // namespace

Schedule scheduleStep(LocalGraph& graph, const Options& options) {
  Scheduler scheduler(options.target);
  if (options.training) markOnlyEvaluated(graph);
  std::deque<Fusion> fusions = fuse(graph, options.fusion);
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    if (node->kind == NodeKind::LoopEnd) {
      for (Statement& statement : scheduler.schedule.statements) statement.isInLoop = true;
    } else if (!node->call.text.empty()) {
      scheduler.schedule.statements.push_back(
          {node->call, node->name, node->kind == NodeKind::Collective ? 1 : 0, node->mayOverlap});
    } else if (!fusions.empty() && fusions.front().position == position) {
      scheduler.addKernel(fusions.front());
      fusions.pop_front();
    }
  }
  if (options.training) assignModes(graph, scheduler.schedule);
  // The CPU's ranks would only wait somewhere else.
  if (options.overlap && options.target == Target::Cuda) overlapCollectives(scheduler.schedule);
  return std::move(scheduler.schedule);
}

}  // namespace partita::backend
