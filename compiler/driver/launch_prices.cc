#include "compiler/driver/launch_prices.h"

#include "base/support/error.h"

namespace partita {
namespace {

using Kind = backend::Work::Kind;

// In the order of Kind.
constexpr std::array kKindNames = {
    "other",   "kernel",     "product",        "attention", "attention gradient",
    "scatter", "collective", "paged attention"};

double predictedSeconds(const backend::Work& work, const CostModel& model) {
  // The model takes the forward pass's traffic, which is about half of the gradient's.
  const AttentionWork attention{
      work.batch,      work.m,
      work.n,          work.k,
      work.valueWidth, work.visibleShare,
      work.isHalf,     work.bytes() / (work.kind == Kind::Attention ? 1 : 2)};
  switch (work.kind) {
    case Kind::Kernel:
    case Kind::Scatter:
      return model.generatedSeconds({1, work.bytes(), work.instructions});
    case Kind::Product:
      return model.productSeconds(
          {work.batch, work.m, work.n, work.k, work.isHalf, work.readBytes, work.writtenBytes});
    case Kind::Attention:
      return model.attentionSeconds(attention);
    case Kind::AttentionGradient:
      return model.attentionGradientSeconds(attention);
    default:
      return 0;
  }
}

}  // namespace

LaunchList priceLaunches(const backend::Summary& step, const CostModel& model) {
  const Cluster& cluster = model.cluster();
  LaunchList list;
  for (const backend::StageSummary& stage : step.stages) {
    list.emplace_back();
    for (const backend::Launch& launch : stage.launches) {
      const backend::Work& work = launch.work;
      ListedLaunch& listed = list.back().emplace_back(
          ListedLaunch{launch.copies > 1 ? concat(launch.name, " and ", launch.copies - 1, " more")
                                         : launch.name,
                       kKindNames[static_cast<int>(work.kind)], work.bytes(), work.flops()});
      listed.turns = launch.turns;
      listed.rooflineSeconds = std::max(work.bytes() / cluster.memoryBytesPerSecond,
                                        work.flops() / cluster.peakFlopsPerSecond(work.isHalf));
      listed.predictedSeconds = predictedSeconds(work, model);
      for (const backend::StepCollective& each : launch.collectives) {
        listed.bytes += static_cast<double>(each.bytes);
        listed.predictedSeconds += model.collectiveSeconds(each.kind, each.group, each.bytes);
      }
    }
  }
  return list;
}

}  // namespace partita
