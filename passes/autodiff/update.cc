// The update around an optimizer's rule. Each parameter's is one assignment, and so one kernel.
// A step whose gradient is not finite changes nothing but the loss scale.

#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/optimizer_rules.h"

namespace partita::passes::train {
namespace {

using ir::Function;
using ir::Real;
using ir::Term;

constexpr WeightRole kMomentRoles[] = {WeightRole::FirstMoment, WeightRole::SecondMoment};
constexpr int64_t kStepsBeforeScaleGrows = 2000;
// The scale stops falling at 2^-16: a gradient that overflows there does so for another reason.
constexpr int64_t kLeastShift = -16 - training::kFirstScaleExponent;
// Bad batches drive the scale down, and at its usual pace the good ones after them would underflow
// for thousands of steps. So a scale below its start grows at once while the scaled gradient's norm
// is far from f16's limit.
struct Recovery {
  double belowNorm;
  int64_t doublings;
};
constexpr Recovery kRecoveries[] = {{256, 1}, {1, 8}};
// Without an optimizer there is no second try, so the scale leaves more room.
constexpr double kFixedScale = 1024;

class Updater {
 public:
  Updater(StepBuilder& builder, Optimizer optimizer, const Real& factor, const Real& norm)
      : builder_(builder),
        isFinite_(norm.isBelow(norm.constant(HUGE_VAL))),
        factor_(clipped(factor, norm)),
        rate_(builder.hyperparameter(training::kLearningRate)),
        updates_(builder.apply(Function::Add,
                               {builder.counter(training::kUpdates), builder.integer(1)})),
        rule_(ruleOf(optimizer, builder, rate_, updates_)),
        momentCount_(factsOf(optimizer).moments) {}

  void update(const Gradient& gradient) {
    auto parameter = llvm::cast<ir::ParameterOp>(gradient.source);
    const std::string name = ir::nameOf(parameter);
    builder_.setScope(name + "/update");
    const auto read = [&](mlir::Value value) {
      return Real(builder_, builder_.over(value, gradient.layout));
    };
    std::vector<std::pair<mlir::Value, mlir::Value>> changes;

    const Real g = read(gradient.parts[0]) * factor_;
    std::vector<mlir::Value> states;
    std::vector<Real> moments;
    for (const WeightRole role : llvm::ArrayRef(kMomentRoles).take_front(momentCount_)) {
      states.push_back(stateOf(parameter, role, gradient.layout));
      moments.push_back(read(states.back()));
    }
    const Real step = rule_(g, moments);
    for (auto [state, next] : llvm::zip(states, moments)) {
      changes.emplace_back(state, Term(next.where(isFinite_, read(state))).value);
    }

    const DType type = ir::dtypeOf(parameter);
    const mlir::Value master =
        type == DType::F32 ? parameter : stateOf(parameter, WeightRole::Master, gradient.layout);
    const Real old = read(master);
    const Real decay = builder_.hyperparameter(training::kDecayPrefix + name);
    const Real next = (old - (step + old * (rate_ * decay))).where(isFinite_, old);
    if (type != DType::F32) changes.emplace_back(master, Term(next).value);
    const std::pair<mlir::Value, mlir::Value> stored(parameter, builder_.cast(next, type).value);
    // A parameter that is stored whole is gathered from the ranks that updated its slices.
    const bool isGathered = restingLayoutOf(parameter) != gradient.layout;
    if (!isGathered) changes.push_back(stored);
    if (!changes.empty()) builder_.assign(changes);
    if (isGathered) builder_.assign({stored});
  }

  void count(bool scalesLoss, const Real& scaledSquares) {
    builder_.setScope("optimizer");
    const auto choose = [&](const Term& condition, const Term& yes, const Term& no) {
      return builder_.apply(Function::Select, {condition, yes, no});
    };
    const auto plus = [&](const Term& term, int64_t more) {
      return builder_.apply(Function::Add, {term, builder_.integer(more)});
    };
    const Term updates = builder_.counter(training::kUpdates);
    std::vector<std::pair<mlir::Value, mlir::Value>> changes = {
        {updates.value, choose(isFinite_, updates_, updates).value}};
    if (scalesLoss) {
      const Term shift = builder_.counter(training::kScaleShift);
      const Term steps = builder_.counter(training::kStepsAtScale);
      const Term stays =
          builder_.apply(Function::Less, {steps, builder_.integer(kStepsBeforeScaleGrows - 1)});
      const Term zero = builder_.integer(0);
      const auto larger = [&](const Term& a, const Term& b) {
        return builder_.apply(Function::Max, {a, b});
      };
      Term grown = choose(stays, shift, plus(shift, 1));
      for (const auto& [norm, doublings] : kRecoveries) {
        const Term raised = builder_.apply(Function::Min, {plus(shift, doublings), zero});
        grown = choose(scaledSquares.isBelow(scaledSquares.constant(norm * norm)),
                       larger(grown, raised), grown);
      }
      changes.emplace_back(
          shift.value,
          larger(choose(isFinite_, grown, plus(shift, -1)), builder_.integer(kLeastShift)).value);
      changes.emplace_back(steps.value,
                           choose(isFinite_, choose(stays, plus(steps, 1), zero), zero).value);
    }
    builder_.assign(changes);
  }

 private:
  Real clipped(const Real& factor, const Real& norm) {
    // Abs keeps a GPU from fusing the norm's product with this sum on only some stages, whose
    // copies of a tied weight would then differ.
    const Real share =
        builder_.hyperparameter(training::kClipNorm) / (norm.apply(Function::Abs) + 1e-6);
    return factor * share.apply(Function::Min, norm.constant(1));
  }

  // A master starts from its parameter's file, and a moment from zeros.
  static mlir::Value stateOf(ir::ParameterOp parameter, WeightRole role, const Layout& layout) {
    auto state = llvm::cast<ir::ParameterOp>(mlir::OpBuilder(parameter).clone(*parameter));
    state.getResult().setType(ir::tensorType(state.getContext(), DType::F32, ir::shapeOf(state)));
    state.setRole(role);
    ir::setHeldLayout(state, layout);
    if (role == WeightRole::Master) return state;
    state.removeFileAttr();
    state.setFileType(DType::F32);
    state.setInitializer(Initializer::Zeros);
    state.setFresh(true);
    return state;
  }

  StepBuilder& builder_;
  Term isFinite_;
  Real factor_, rate_;
  Term updates_;
  OptimizerRule rule_;
  int momentCount_;
};

}  // namespace

Real lossScale(StepBuilder& builder, Optimizer optimizer) {
  if (optimizer == Optimizer::None) return {builder, builder.real(kFixedScale)};
  const Real shift(builder, builder.counter(training::kScaleShift));
  return shift.constant(2).apply(Function::Pow, shift + training::kFirstScaleExponent);
}

mlir::Value sumSquares(mlir::ModuleOp graph, const std::vector<Gradient>& gradients) {
  StepBuilder builder(graph, "gradient_norm");
  std::vector<mlir::Value> squares;
  for (const Gradient& gradient : gradients) {
    if (gradient.isCopy || !llvm::isa<ir::ParameterOp>(gradient.source)) continue;
    const Real g(builder, builder.over(gradient.parts[0], gradient.layout));
    squares.push_back(Term((g * g).sum(Term(g).factors)).value);
  }
  return squares.empty() ? builder.real(0).value : sumOf(builder, squares, {});
}

void buildUpdate(mlir::ModuleOp graph, const std::vector<Gradient>& gradients, mlir::Value squares,
                 mlir::Value factor, const ProgramTraining& facts) {
  StepBuilder builder(graph, "gradient_norm");
  const Real toTrue(builder, {factor, {}});
  // A model's own loss may fall as the sum behind it rises.
  const Real size = facts.loss == Loss::Output ? toTrue.apply(Function::Abs) : toTrue;
  const Real norm = Real(builder, {squares, {}}).apply(Function::Sqrt) * size;
  builder.output(training::kGradientNorm, Term(norm).value, DType::F32);
  if (facts.optimizer == Optimizer::None) return;
  builder.setScope("optimizer");
  Updater updater(builder, facts.optimizer, toTrue, norm);
  for (const Gradient& gradient : llvm::reverse(gradients)) updater.update(gradient);
  updater.count(facts.scalesLoss, Real(builder, {squares, {}}));
}

}  // namespace partita::passes::train
