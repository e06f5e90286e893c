#include "base/checkpoints/shares.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace partita {
namespace {

struct Holder {
  const ProgramWeight* weight;
  int64_t stage;
};

// The model's own tensors share one key, whatever their roles.
using Key = std::pair<std::string_view, SavedRole>;

Key keyOf(const ProgramWeight& weight) {
  return {weight.tensor.name, std::max(savedRoleOf(weight.role), SavedRole::Unused)};
}

std::map<Key, Holder> chooseHolders(const Manifest& job) {
  static_assert(WeightRole::Frozen < WeightRole::Parameter &&
                WeightRole::Parameter < WeightRole::Master);
  std::map<Key, Holder> holders;
  for (int64_t stage = 0; stage < job.stageCount(); ++stage) {
    for (const ProgramWeight& weight : job.ofStage(stage).weights) {
      if (weight.role == WeightRole::Constant) continue;
      Holder& holder = holders.try_emplace(keyOf(weight), Holder{&weight, stage}).first->second;
      if (weight.role > holder.weight->role) holder = {&weight, stage};
    }
  }
  return holders;
}

}  // namespace

SavedRole savedRoleOf(WeightRole role) {
  switch (role) {
    case WeightRole::Parameter:
    case WeightRole::Master:
      return SavedRole::Parameter;
    case WeightRole::FirstMoment:
      return SavedRole::FirstMoment;
    case WeightRole::SecondMoment:
      return SavedRole::SecondMoment;
    case WeightRole::Counter:
      return SavedRole::Counter;
    default:
      return SavedRole::Frozen;
  }
}

std::vector<Share> sharesOf(const Manifest& job, int64_t rank) {
  std::map<Key, Holder> holders = chooseHolders(job);
  const int64_t place = job.rankInStage(rank);
  std::vector<Share> shares;
  for (const auto& [key, holder] : holders) {
    const PlacedTensor& tensor = holder.weight->tensor;
    if (holder.stage != job.stageOf(rank) || !isFirstCopy(job.mesh, tensor.layout, place)) continue;
    shares.push_back({holder.weight,
                      savedRoleOf(holder.weight->role),
                      {tensor.factors, localBox(job.mesh, tensor.layout, tensor.factors, place)}});
  }
  if (!job.training || rank != 0) return shares;
  for (const ProgramWeight& weight : job.training->untrained) {
    if (!holders.try_emplace(keyOf(weight), Holder{&weight, 0}).second) continue;
    const Shape& shape = weight.tensor.shape;
    shares.push_back({&weight, SavedRole::Unused, {shape, wholeBox(shape)}});
  }
  return shares;
}

}  // namespace partita
