#include "passes/plan/simulation/simulator.h"

#include <cmath>

#include "base/schedules/pipeline_simulator.h"
#include "base/support/error.h"
#include "passes/plan/facts/launch_owners.h"
#include "passes/plan/pricing/launch_cost.h"

namespace partita::passes {
namespace {

using backend::Launch;
using Kind = backend::Work::Kind;

const char* nameOf(Kind kind) {
  // clang-format off
  switch (kind) {
    case Kind::Other:             return "other";
    case Kind::Kernel:            return "kernel";
    case Kind::Product:           return "product";
    case Kind::Attention:         return "attention";
    case Kind::AttentionGradient: return "attention gradient";
    case Kind::PagedAttention:    return "paged attention";
    case Kind::GroupedProduct:    return "grouped_product";
    case Kind::Scatter:           return "scatter";
    case Kind::Collective:        return "collective";
  }
  // clang-format on
  return "";
}

// With nothing beside it. A bucket's collectives of one kind and group travel as one.
double secondsAlone(const Launch& launch, const CostModel& model) {
  if (launch.isWait) return 0;
  if (launch.stageSum)
    return model.stageSumSeconds(std::ssize(launch.stageSum->stages), launch.stageSum->bytes);
  double seconds = secondsOf(launch.work, model);
  std::map<std::pair<ReshardKind, Axes>, int64_t> totals;
  for (const backend::StepCollective& some : launch.collectives) {
    totals[{some.kind, some.group}] += some.bytes;
    for (int64_t bytes : some.stagedBytes) seconds += model.copySeconds(bytes);
  }
  for (const auto& [way, bytes] : totals)
    seconds += model.collectiveSeconds(way.first, way.second, bytes);
  return seconds;
}

// Nothing is in flight at the end of a piece or of the loop, so one walk serves every turn.
std::vector<double> playStreams(const std::vector<Launch>& launches, const CostModel& model) {
  std::vector<double> spent(launches.size()), ends(launches.size());
  std::map<backend::Stream, double> clocks;
  double& main = clocks[backend::Stream::Main];
  for (auto [at, launch] : llvm::enumerate(launches)) {
    // The turns of a ring's loop are alike, so they play as one long turn.
    const auto ringTurns = static_cast<double>(launch.ringTurns);
    double& clock = clocks[launch.stream];
    const double before = main, clockBefore = clock,
                 seconds = ringTurns * secondsAlone(launch, model);
    const bool isAside = launch.stream != backend::Stream::Main;
    // The host issues the launches in order.
    clock = std::max(clock, main);
    for (int64_t awaited : launch.waitsFor) clock = std::max(clock, ends[awaited]);
    ends[at] = clock += seconds;
    if (isAside) main += model.exposedSeconds(seconds, HUGE_VAL);
    spent[at] = (main - before) / ringTurns;
    if (launch.turns > 0) continue;
    ends[at] = main = before;
    clock = clockBefore;
  }
  return spent;
}

class Simulator {
 public:
  Simulator(const backend::Summary& step, const Pipeline& pipeline, const CostModel& model)
      : step_(step), pipeline_(pipeline), model_(model) {
    for (const backend::StageSummary& stage : step.stages)
      simulated_.launchSeconds.push_back(playStreams(stage.launches, model));
  }

  SimulatedStep run(bool trains) {
    std::vector<double> busy, moving;
    for (auto [stage, spent] : llvm::zip(step_.stages, simulated_.launchSeconds)) {
      busy.push_back(0);
      moving.push_back(0);
      for (auto [launch, seconds] : llvm::zip(stage.launches, spent)) {
        busy.back() += static_cast<double>(launch.turns) * seconds;
        if (!computes(launch)) moving.back() += static_cast<double>(launch.turns) * seconds;
      }
    }
    const size_t stage = simulated_.busiestStage = std::ranges::max_element(busy) - busy.begin();
    simulated_.seconds = pipeline_.stages == 1 ? busy[stage] : playFinishes(playLoop(trains));
    const double idle = std::max(simulated_.seconds - busy[stage], 0.0);
    // Messages travel together and beside tasks, so they can add up to more than it idles.
    const double sending = std::min(idle, sendSecondsOf(stage));
    simulated_.communicationSeconds = moving[stage] + sending;
    simulated_.bubbleSeconds = idle - sending;
    return std::move(simulated_);
  }

 private:
  double sendSecondsOf(size_t stage) const {
    double seconds = 0;
    for (const backend::StepSend& send : step_.sends) {
      if (std::cmp_equal(send.stage, stage))
        seconds += static_cast<double>(send.turns) * model_.slowestSendSeconds(send.bytes);
    }
    return seconds;
  }

  // When each stage has run its last microbatch.
  std::vector<double> playLoop(bool trains) {
    std::vector<ChunkSeconds> chunks(pipeline_.chunks());
    for (auto [stage, spent] : llvm::zip(step_.stages, simulated_.launchSeconds)) {
      for (auto [launch, seconds] : llvm::zip(stage.launches, spent)) {
        if (!launch.isInLoop || launch.turns == 0) continue;
        const ir::Piece piece = launch.piece.value_or(ir::Piece());
        ChunkSeconds& chunk = chunks[piece.index];
        (piece.kind == ir::Piece::Kind::Forward    ? chunk.forward
         : piece.kind == ir::Piece::Kind::Backward ? chunk.backward
                                                   : chunk.weights) +=
            // What only the first microbatch runs is spread over them all.
            static_cast<double>(launch.turns) / static_cast<double>(pipeline_.microbatches) *
            seconds;
      }
    }
    for (const backend::StepSend& send : step_.sends) {
      double& message = chunks[send.chunk - (send.isBackward ? 1 : 0)].message;
      message = std::max(message, model_.slowestSendSeconds(send.bytes));
    }
    for (const auto& [forward, backward, message, weights] : chunks)
      simulated_.chunks.push_back({forward, backward, message, weights});
    std::vector<double> ends;
    for (const auto& spans : simulate(scheduleOf(pipeline_, trains), chunks).stages)
      ends.push_back(spans.back().end);
    return ends;
  }

  // Each stage goes on alone as far as its next sum over stages, which starts when all have come.
  double playFinishes(std::vector<double> clocks) const {
    std::vector<size_t> next(clocks.size());
    const auto sumAt = [&](int64_t stage) -> const StageGroup* {
      const std::vector<Launch>& launches = step_.stages[stage].launches;
      for (size_t& at = next[stage]; at < launches.size(); ++at) {
        if (launches[at].isInLoop || launches[at].turns == 0) continue;
        if (launches[at].stageSum) return &launches[at].stageSum->stages;
        clocks[stage] += simulated_.launchSeconds[stage][at];
      }
      return nullptr;
    };
    for (bool hasMoved = true; std::exchange(hasMoved, false);) {
      for (int64_t stage = 0; stage < pipeline_.stages; ++stage) {
        const StageGroup* group = sumAt(stage);
        const auto hasCome = [&](int64_t member) {
          const StageGroup* theirs = sumAt(member);
          return theirs != nullptr && *theirs == *group;
        };
        if (group == nullptr || !llvm::all_of(*group, hasCome)) continue;
        double start = 0;
        for (int64_t member : *group) start = std::max(start, clocks[member]);
        for (int64_t member : *group)
          clocks[member] = start + simulated_.launchSeconds[member][next[member]++];
        hasMoved = true;
      }
    }
    return std::ranges::max(clocks);
  }

  const backend::Summary& step_;
  const Pipeline& pipeline_;
  const CostModel& model_;
  SimulatedStep simulated_;
};

}  // namespace

SimulatedStep simulateStep(const backend::Summary& step, const Pipeline& pipeline, bool trains,
                           const CostModel& model) {
  return Simulator(step, pipeline, model).run(trains);
}

LaunchList listLaunches(const backend::Summary& step, const CostModel& model) {
  const Cluster& cluster = model.cluster();
  LaunchList list;
  for (const backend::StageSummary& stage : step.stages) {
    list.emplace_back();
    for (auto [launch, seconds] : llvm::zip(stage.launches, playStreams(stage.launches, model))) {
      const backend::Work& work = launch.work;
      ListedLaunch& listed = list.back().emplace_back(ListedLaunch{
          launch.copies > 1 ? concat(launch.name, " and ", launch.copies - 1, " more")
                            : launch.name,
          nameOf(work.kind), work.bytes(), work.flops(),
          std::max(work.bytes() / cluster.memoryBytesPerSecond,
                   work.flops() / cluster.peakFlopsPerSecond(work.isHalf) / (work.isFp8 ? 2 : 1)),
          seconds, launch.turns});
      for (const backend::StepCollective& each : launch.collectives)
        listed.bytes += static_cast<double>(each.bytes);
    }
  }
  return list;
}

}  // namespace partita::passes
