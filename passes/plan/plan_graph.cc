#include "passes/plan/plan_graph.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "passes/plan/constraints/context_attention.h"
#include "passes/plan/constraints/expert_splits.h"
#include "passes/plan/constraints/zero.h"
#include "passes/plan/explain/no_fit.h"
#include "passes/plan/facts/model_work.h"
#include "passes/plan/search/hand_recipes.h"
#include "passes/plan/search/loss_chunks.h"
#include "strategy/plan/mesh.h"

namespace partita::passes {
namespace {

using Goal = Planner::Goal;

// A step is shorter by more than rounding if it is under this share of another.
constexpr double kClearGain = 1 - 1e-10;
constexpr double kNever = std::numeric_limits<double>::infinity();

void checkRequest(const PlanRequest& request) {
  if (request.devices < 1 || request.devices > kMaxDevices) {
    refuse("--devices ", request.devices, ": use a count from 1 to ", kMaxDevices);
  }
  if (request.options.memoryLimit && *request.options.memoryLimit < 1) {
    refuse("--memory-limit ", *request.options.memoryLimit, ": use a size such as 40GiB");
  }
  if (request.options.timeLimitSeconds && !(*request.options.timeLimitSeconds >= 0)) {
    refuse("--time-limit ", *request.options.timeLimitSeconds,
           ": use a number of seconds such as 10");
  }
  if (const std::string fault = findFault(request.cluster); !fault.empty()) {
    refuse("the cluster ", printable(request.cluster.name), " is unusable: ", fault);
  }
  if (const std::optional<TrainingJob>& job = request.training) {
    if (job->zero && (*job->zero < 0 || *job->zero > kLastZeroStage))
      refuse("--zero ", *job->zero, ": use 0, 1, 2 or 3");
    if (job->microbatches < 1) refuse("--microbatches ", job->microbatches, ": use a count from 1");
  }
  const char* other = !request.options.shards.empty()                   ? "--shard"
                      : request.options.tensorParallel.value_or(1) > 1  ? "--tensor-parallel"
                      : request.options.contextParallel.value_or(1) > 1 ? "--context-parallel"
                      : request.options.expertParallel.value_or(1) > 1  ? "--expert-parallel"
                      : request.options.randomStrategy                  ? "--random-strategy"
                                                                        : nullptr;
  if (request.options.mode == Mode::DataParallel && other != nullptr) {
    refuse("--mode data-parallel takes no ", other, "; use --mode semi-auto");
  }
}

// With what a training checkpoint says of the choices that the job leaves open.
PlanRequest withSavedJob(PlanRequest request) {
  std::optional<TrainingJob>& job = request.training;
  if (!job || !request.checkpoint || !request.checkpoint->training) return request;
  if (!job->zero) job->zero = request.checkpoint->training->zero;
  if (!job->recompute) job->recompute = request.checkpoint->training->recompute;
  if (!job->lossChunks) job->lossChunks = request.checkpoint->training->lossChunks.value_or(1);
  return request;
}

// As far as the facts about gradients depend on it.
std::optional<TrainingJob> jobForFacts(const PlanRequest& request) {
  std::optional<TrainingJob> job = request.training;
  if (job) job->microbatches = request.options.microbatches.value_or(job->microbatches);
  if (job && request.options.pipeline > 1) job->microbatches = *request.options.pipeline;
  return job;
}

// The plan that the mode asks for.
std::optional<Plan> fastestWithin(int64_t limit, const PlanRequest& request,
                                  const PipelineChoices& choices, Planner& planner) {
  const Jobs jobs = jobsFor(request);
  std::vector<Jobs> turns{jobs};
  if (request.options.mode != Mode::Auto || request.options.randomStrategy) {
    turns.clear();
    for (const std::optional<TrainingJob>& job : jobs) turns.push_back({job});
  }
  for (const Shape& stages : {choices.stages, choices.spareStages}) {
    for (const Jobs& some : turns) {
      if (std::optional<Plan> plan = planner.search(Goal::Fastest, stages, some, limit))
        return plan;
    }
  }
  return std::nullopt;
}

Plan leanestFor(const PlanRequest& request, const PipelineChoices& choices, Planner& planner) {
  Shape stages = choices.stages;
  llvm::append_range(stages, choices.spareStages);
  return *planner.search(Goal::Leanest, stages, jobsFor(request), /*memoryLimit=*/0);
}

// Whether a hand recipe's plan would be an answer to the request.
bool admitsRecipes(const PlanRequest& request, const PipelineChoices& choices) {
  return request.options.mode == Mode::Auto && request.devices > 1 && !choices.hasOpPins &&
         !request.options.tensorParallel && !request.options.contextParallel;
}

// A draw may happen to need no collective. Holding a split result whole needs one, and so does
// holding split what a reader wants whole.
void forceCollective(const GraphFacts& graph, Planner& planner, llvm::function_ref<Plan()> search,
                     Plan& plan) {
  for (size_t index = graph.values.size(); index-- > 0;) {
    const ValueFacts& value = graph.values[index];
    if (value.shape.empty()) continue;
    Layout held = Layout::whole(value.shape.size());
    if (value.producer < 0 || plan.ops[value.producer].held.usedAxes().empty()) {
      const bool isWantedWhole = llvm::any_of(value.uses, [&](const Use& use) {
        return graph.ops[use.op]
            .rule.operandLayout(use.operand, plan.ops[use.op].axes)
            .dims.front()
            .empty();
      });
      if (!isWantedWhole) continue;
      held.dims.front() = plan.mesh.allAxes();
    }
    planner.hold(index, held);
    if (Plan forced = search(); !forced.collectives.empty()) {
      plan = std::move(forced);
      return;
    }
    planner.hold(index, std::nullopt);
  }
  plan = search();
  plan.notes.emplace_back("The model has nothing that a collective could move.");
}

// A plan's time by the search's figures, and by its finished step.
struct Times {
  double searched = 0, finished = 0;

  // What the search compared with the plan keeps its proportion to it.
  void rescale(double& seconds) const {
    if (searched != finished && searched > 0) seconds = seconds / searched * finished;
  }
  void rescale(std::optional<RecipeCost>& cost) const {
    if (!cost) return;
    rescale(cost->stepSeconds);
    rescale(cost->communicationSeconds);
  }
};

// The search, and the hand recipes that it must beat.
class Contest {
 public:
  // The recipes go first, so that a search that is cut short has them to fall back on.
  Contest(mlir::ModuleOp graph, const PlanRequest& request, const Finisher& finish,
          Clock::time_point start)
      : start_(start),
        request_(request),
        limit_(request.memoryLimit()),
        model_(graph, jobForFacts(request)),
        choices_(checkPins()),
        listsRivals_(admitsRecipes(request, choices_) && request.searchesPipeline &&
                     !pinsJobOrPipeline(request) &&
                     !(request.options.expertParallel && !model_.whole().expertLayers.empty())),
        finished_(graph, finish),
        rivals_(planRivals()),
        planner_(model_, request, choices_, searchDeadlinesOf(request)) {
    if (rivals_) planner_.compete(rivals_->fastestSeconds());
    if (listsRivals_ && rivals_->areAllNear()) rivals_->startNear(0);
    const auto startRivals = [this](const Plan& plan) {
      if (listsRivals_) rivals_->startNear(plan.stepSeconds);
    };
    const auto explainFound = [this, startRivals](Plan& plan) {
      startRivals(plan);
      explain(planner_, plan);
    };
    planner_.finishWith(finished_, {startRivals, explainFound});
  }

  // Returns the winner with its finished step's figures. If nothing fits, that is the leanest plan.
  Plan run() {
    searched_ = search();
    if (request_.options.randomStrategy && request_.devices > 1 && searched_.collectives.empty())
      forceCollective(model_.whole(), planner_, [&] { return search(); }, searched_);
    return finished_.of(searched_);
  }

  // Once it has run: the winner, with all that is said about it.
  Plan conclude() {
    if (isLeanest_) {
      const Plan leanest = finished_.of(searched_);
      if (leanest.peakBytes.total() > limit_ && !request_.mayOverflow)
        refuseForMemory(leanest, request_, model_, planner_.ranOutOfTime());
      explain(planner_, searched_);
    }
    Plan plan = finished_.of(searched_);
    const Times winner{searched_.stepSeconds, plan.stepSeconds};
    plan.dims = request_.dims;
    plan.modelFlops = modelFlopsOf(model_.whole());
    plan.tokens = tokensOf(model_.whole());
    winner.rescale(plan.dataParallel);
    winner.rescale(plan.tensorParallel);
    for (PlannedOp& op : plan.ops) {
      for (RunnerUp& other : op.runnersUp) winner.rescale(other.extraSeconds);
    }
    if (request_.options.mode == Mode::Auto) plan.search = reportOn(winner);
    return plan;
  }

 private:
  PipelineChoices checkPins() {
    checkExpertParallel(request_, model_.whole());
    PipelineChoices choices = choosePipelines(request_, model_);
    checkContextAttention(request_, model_.whole());
    return choices;
  }

  std::optional<HandRecipes> planRivals() {
    if (listsRivals_ || (admitsRecipes(request_, choices_) && request_.options.timeLimitSeconds))
      return HandRecipes(request_, model_, finished_);
    return std::nullopt;
  }

  // All that can be done while the plan's step is being built.
  void explain(Planner& finder, Plan& plan) {
    if (request_.findsRunnersUp) finder.addRunnersUp(plan);
    addRecipeCosts(request_, model_, plan);
    const bool listsAny = request_.options.mode == Mode::Auto && request_.searchesPipeline &&
                          request_.devices > 1 && !request_.options.randomStrategy;
    if (!listsAny || listsRivals_ || unpinned_) return;
    unpinned_.emplace(openToRecipes(request_), model_, finished_, lastDeadlinesOf(request_).stop);
    if (request_.finishesRecipes && unpinned_->areAllNear()) unpinned_->finishNear(kNever);
  }

  // The fastest by finished times, or else the leanest.
  Plan search() {
    std::optional<Plan> plan = fastestWithin(limit_, request_, choices_, planner_);
    double seconds = kNever, mark = kNever;
    if (plan) {
      seconds = finished_.of(*plan).stepSeconds;
      found_ = {plan->stepSeconds, seconds};
      mark = std::max(seconds, plan->stepSeconds);
    }
    // Under pins, a time limit that is not reached changes nothing.
    if (listsRivals_ || (rivals_ && planner_.ranOutOfTime())) {
      HandRecipes::Recipe* rival = rivals_->finishNear(mark);
      if (rival != nullptr && rival->listed.cost->stepSeconds < kClearGain * seconds) {
        plan = rival->plan;
        explain(*rival->planner, *plan);
      }
    }
    isLeanest_ = !plan;
    return plan ? *std::move(plan) : leanestFor(request_, choices_, planner_);
  }

  SearchReport reportOn(const Times& winner) const {
    SearchReport report{.ranOutOfTime = planner_.ranOutOfTime()};
    // The leanest plan was chosen whatever its time.
    if (!isLeanest_) {
      const Times& own = found_ ? *found_ : winner;
      // The solver may have charged twice for a reshard that two readers share.
      double bound = std::min(planner_.lowerBoundSeconds(), own.searched);
      own.rescale(bound);
      // A recipe's finished step may be faster than the search thought possible.
      report.lowerBoundSeconds = std::min(bound, winner.finished);
    }
    if (const std::optional<HandRecipes>& recipes = listsRivals_ ? rivals_ : unpinned_) {
      for (const HandRecipes::Recipe& recipe : recipes->all()) {
        HandRecipe& listed = report.recipes.emplace_back(recipe.listed);
        if (!recipe.isFinished) winner.rescale(listed.cost);
      }
    }
    report.seconds =
        std::chrono::duration<double>(Clock::now() - start_ - finished_.timeWaited()).count();
    return report;
  }

  const Clock::time_point start_;
  const PlanRequest& request_;
  int64_t limit_;
  ModelViews model_;
  PipelineChoices choices_;
  bool listsRivals_;
  FinishedPlans finished_;
  std::optional<HandRecipes> rivals_;    // They honour the request's pins.
  std::optional<HandRecipes> unpinned_;  // Only for comparison.
  Planner planner_;
  Plan searched_;               // The winner, with the search's figures.
  std::optional<Times> found_;  // By the search itself.
  bool isLeanest_ = false;
};

// One that fits is better than one that does not. Then it is the faster, or else the leaner.
bool isBetter(const Plan& plan, const Plan& other, int64_t limit) {
  const int64_t bytes = plan.peakBytes.total(), others = other.peakBytes.total();
  if (bytes > limit || others > limit) return bytes < others;
  return plan.stepSeconds < kClearGain * other.stepSeconds;
}

// Chunks only cost time, so they get a search of their own where memory has cost more.
Plan bestPlanFor(mlir::ModuleOp graph, const PlanRequest& request, const Finisher& finish) {
  const Clock::time_point start = Clock::now();
  Contest whole(graph, request, finish, start);
  const Plan first = whole.run();
  const int64_t chunks = lossChunksToTry(graph, request, first);
  if (chunks == 1) return whole.conclude();
  PlanRequest inChunks = request;
  inChunks.training->lossChunks = chunks;
  Contest cut(graph, inChunks, finish, start);
  return (isBetter(cut.run(), first, request.memoryLimit()) ? cut : whole).conclude();
}

}  // namespace

Plan planGraph(mlir::ModuleOp graph, const PlanRequest& asked, const Finisher& finish) {
  checkRequest(asked);
  checkLossChunks(graph, asked);
  Plan plan = bestPlanFor(graph, withSavedJob(asked), finish);
  if (plan.training && plan.training->lossChunks == 1) plan.training->lossChunks.reset();
  annotate(graph, plan);
  return plan;
}

}  // namespace partita::passes
