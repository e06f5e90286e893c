#include "tools/partita/checkpoint/planned_weights.h"

#include <algorithm>
#include <map>

#include "base/checkpoints/adapter_record.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/placement.h"

namespace partita::checkpoint {
namespace {

using Parameters = std::map<std::string_view, const PlannedTensor*>;

// A 16-bit plan may keep a parameter in f32, which shows in its size if the file has sizes.
bool hasMaster(const Plan& plan, const PlannedTensor& tensor) {
  const int64_t elements =
      elementCount(largestLocalShape(plan.mesh, tensor.layout, tensor.factors));
  return tensor.isTrained && plan.dtype != DType::F32 &&
         tensor.bytes != elements * byteWidth(DType::F32);
}

ProgramWeight wholeWeight(const SavedTensor& saved) {
  constexpr WeightRole kRoles[] = {WeightRole::Parameter,    WeightRole::Frozen,
                                   WeightRole::Frozen,       WeightRole::FirstMoment,
                                   WeightRole::SecondMoment, WeightRole::Counter};
  return {.tensor = {.name = saved.name,
                     .shape = saved.shape,
                     .factors = saved.shape,
                     .layout = Layout::whole(saved.shape.size())},
          .role = kRoles[static_cast<int>(saved.role)]};
}

void addPlanned(const Plan& plan, const PlannedTensor& planned, ProgramWeight weight,
                Manifest& stage) {
  const bool isMoment = weight.role > WeightRole::Master;
  weight.tensor.factors = planned.factors;
  weight.tensor.layout = isMoment && planned.isTrained ? planned.optimizerLayout : planned.layout;
  stage.weights.push_back(weight);
  if (weight.role != WeightRole::Parameter || !hasMaster(plan, planned)) return;
  weight.role = WeightRole::Master;
  weight.tensor.layout = planned.optimizerLayout;
  stage.weights.push_back(std::move(weight));
}

class Checker {
 public:
  Checker(const CheckpointReader& checkpoint, const std::string& checkpointName, const Plan& plan,
          const std::string& planName)
      : checkpoint_(checkpoint),
        checkpointName_(checkpointName),
        plan_(plan),
        planName_(planName) {}

  Parameters check() const {
    if (!plan_.knowsDevices) {
      refuse(planName_, ": does not say how many devices it is for", adviseOnCompleting(planName_));
    }
    Parameters parameters;
    const std::set<std::string> base = adapterOf(checkpoint_).value_or(AdapterRecord()).baseNames();
    for (const PlannedTensor& planned : plan_.parameters) {
      if (base.contains(planned.name)) continue;
      checkParameter(planned);
      parameters[planned.name] = &planned;
    }
    for (const SavedTensor& saved : checkpoint_.index().tensors) {
      const bool mayBeUnread = saved.role == SavedRole::Unused || saved.role == SavedRole::Counter;
      if (mayBeUnread || parameters.contains(saved.name)) continue;
      // Only a complete file's silence says that its model has no such parameter.
      if (!plan_.hasCosts()) refuseOpen(saved.name);
      refuseOtherModel("it has ", printable(saved.name), ", which the plan lacks");
    }
    return parameters;
  }

 private:
  void checkParameter(const PlannedTensor& planned) const {
    if (!checkpoint_.find(planned.name, SavedRole::Parameter)) {
      refuseOtherModel("it lacks ", printable(planned.name));
    }
    const bool isShapeless = planned.shape.empty() && !planned.slices.empty();
    const bool isStageless = plan_.pipeline.stages > 1 && planned.stages.empty();
    if (!hasAxes(planned) || isShapeless || isStageless) refuseOpen(planned.name);
    for (const SavedRole role :
         {SavedRole::Parameter, SavedRole::FirstMoment, SavedRole::SecondMoment}) {
      const SavedTensor* saved = checkpoint_.find(planned.name, role);
      if (!saved || saved->shape == planned.shape) continue;
      refuseOtherModel("its ", printable(planned.name), " is ", toString(saved->shape),
                       ", but the plan's is ", toString(planned.shape));
    }
  }

  [[noreturn]] void refuseOpen(const std::string& name) const {
    refuse(planName_, ": does not say which ranks hold ", printable(name),
           adviseOnCompleting(planName_));
  }

  [[noreturn]] void refuseOtherModel(const auto&... parts) const {
    refuse(checkpointName_, ": is a checkpoint of another model than ", planName_,
           "'s: ", parts...);
  }

  const CheckpointReader& checkpoint_;
  const std::string& checkpointName_;
  const Plan& plan_;
  const std::string& planName_;
};

}  // namespace

std::string adviseOnCompleting(const std::string& planName) {
  return concat("; load it into its model, and give the file that is saved\n",
                "  partita plan MODEL --load-strategy ", planName,
                " --save-strategy whole.strategy");
}

Manifest plannedWeights(const CheckpointReader& checkpoint, const std::string& checkpointName,
                        const Plan& plan, const std::string& planName) {
  const Parameters parameters = Checker(checkpoint, checkpointName, plan, planName).check();
  std::vector<Manifest> stages(plan.pipeline.stages, Manifest{.mesh = plan.mesh});
  ProgramTraining training;
  for (const SavedTensor& saved : checkpoint.index().tensors) {
    const auto found = parameters.find(saved.name);
    if (saved.role == SavedRole::Counter) {
      for (Manifest& stage : stages) stage.weights.push_back(wholeWeight(saved));
    } else if (found == parameters.end()) {
      training.untrained.push_back(wholeWeight(saved));
    } else {
      const PlannedTensor& planned = *found->second;
      for (const int64_t stage : planned.stages.empty() ? Shape{0} : planned.stages) {
        addPlanned(plan, planned, wholeWeight(saved), stages[stage]);
      }
    }
  }
  Manifest job = stages.size() == 1 ? std::move(stages[0]) : Manifest{.mesh = plan.mesh};
  if (stages.size() > 1) job.stages = std::move(stages);
  job.training = std::move(training);
  return job;
}

}  // namespace partita::checkpoint
