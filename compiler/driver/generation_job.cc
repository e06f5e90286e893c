#include "compiler/driver/generation_job.h"

#include <numeric>

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/driver/measured_plan.h"
#include "passes/generate/generate.h"

namespace partita {
namespace {

// The batch's numbers are 32 bits wide.
constexpr int64_t kMostTokens = int64_t{1} << 30;
// The search is for a step that decodes at most this many sequences: few enough that latency
// counts.
constexpr int64_t kSearchedSequences = 32;
// A cache that nobody sized leaves one part in this many of a device to its driver and libraries.
constexpr int64_t kSparedShare = 10;
constexpr int64_t kNoLimit = int64_t{1} << 60;
constexpr int kBisections = 6;

// Of the caches together, on the fullest device.
int64_t cacheBytesOf(const Plan& plan) {
  int64_t bytes = 0;
  for (const PlannedTensor& input : plan.inputs) bytes += input.shape.size() > 1 ? input.bytes : 0;
  return bytes;
}

class GenerationPlanner {
 public:
  GenerationPlanner(mlir::ModuleOp graph, passes::PlanRequest request, const Job& job)
      : graph_(graph),
        request_(std::move(request)),
        job_(job),
        generation_(*ir::generationOf(graph)),
        limit_(job.options().memoryLimit.value_or(request_.cluster.memoryBytes)) {}

  PlannedGraph plan() {
    // A plan that is costed again, in another type, keeps its cache.
    if (generation_.cachePages == 0 && request_.checkpoint && request_.checkpoint->generation) {
      generation_.cachePages = pagesFor(request_.checkpoint->generation->kvCacheTokens.value_or(0));
    }
    PlannedGraph planned = generation_.cachePages > 0 ? planWithin(kNoLimit) : fillWithCache();
    if (planned.plan.peakBytes.total() > limit_) planned = planLeaner();
    const passes::StepSizes step = decodingSizes(generation_.maxSequences);
    if (step.sequences > kSearchedSequences) planned.plan = pricedAt(step, planned.plan);
    const int64_t tokens = generation_.cachePages * kPageTokens;
    planned.plan.notes.push_back(concat(
        "The cache holds ", tokens, " tokens, in ", formatBytes(cacheBytesOf(planned.plan)),
        " of the fullest device's activations",
        tokens < generation_.maxContext ? "; a request that needs more will be refused." : "."));
    planned.plan.notes.push_back(
        concat("The predicted step decodes one token for each sequence: ", step.sequences,
               " of them, with ", step.listedPages * kPageTokens / step.sequences,
               " tokens cached for each."));
    return planned;
  }

 private:
  // As much as the fastest plan leaves room for, from one context up to one for each sequence.
  PlannedGraph fillWithCache() {
    const int64_t least = pagesFor(generation_.maxContext);
    const int64_t room = job_.options().memoryLimit ? limit_ : limit_ - limit_ / kSparedShare;
    int64_t& pages = generation_.cachePages;
    pages = std::min(generation_.maxSequences * least, pagesFor(kMostTokens));
    while (true) {
      PlannedGraph planned = planWithin(kNoLimit);
      const int64_t excess = planned.plan.peakBytes.total() - room;
      if (excess <= 0 || pages == least) return planned;
      const int64_t pageBytes = std::max<int64_t>(cacheBytesOf(planned.plan) / pages, 1);
      pages = std::max(least, pages - ceilDiv(excess, pageBytes));
    }
  }

  // The search sees the memory of a small step, so its limit is bisected, between the leanest plan
  // and the latest, for the fastest whose real step fits.
  PlannedGraph planLeaner() {
    int64_t high = estimate_;
    PlannedGraph fitting = planWithin(1);
    if (fitting.plan.peakBytes.total() > limit_) refuseForMemory(fitting.plan);
    int64_t low = estimate_;
    for (int tries = 0; tries < kBisections && high - low > 1; ++tries) {
      const int64_t middle = std::midpoint(low, high);
      PlannedGraph planned = planWithin(middle);
      if (planned.plan.peakBytes.total() > limit_) {
        high = std::min(middle, estimate_);
      } else {
        fitting = std::move(planned);
        low = middle;
      }
    }
    return fitting;
  }

  [[noreturn]] void refuseForMemory(const Plan& leanest) const {
    const MemoryUse& use = leanest.peakBytes;
    const int64_t cache = cacheBytesOf(leanest);
    refuse("no plan fits ",
           job_.options().memoryLimit ? "--memory-limit " + formatBytes(limit_)
                                      : concat("the ", formatBytes(limit_), " of one ",
                                               printable(leanest.cluster.name), " device"),
           "; the least that would do is ", formatBytes(use.total()), " (", use.total(), " bytes)",
           "\n  weights take ", formatBytes(use.weights), ", a cache of ",
           generation_.cachePages * kPageTokens, " tokens ", formatBytes(cache),
           ", and activations and staging ", formatBytes(use.total() - use.weights - cache),
           "\n  try more --devices, ", leanest.dtype == DType::F32 ? "--dtype bf16, " : "",
           "fewer --kv-cache-tokens, --max-batch-tokens or --max-sequences, or a higher ",
           "--memory-limit");
  }

  // As many sequences as the job runs at once, up to `most`. Each brings one token, and reads half
  // its context, or what its window or its share of the cache holds.
  passes::StepSizes decodingSizes(int64_t most) const {
    const int64_t sequences = std::min({most, generation_.maxSequences, generation_.cachePages});
    int64_t pages = ceilDiv(pagesFor(generation_.maxContext), 2);
    if (generation_.window > 0) pages = std::min(pages, pagesFor(generation_.window));
    return {sequences, sequences, std::min(sequences * pages, generation_.cachePages),
            generation_.cachePages};
  }

  // The same choices and memory, with the times of a step of other sizes.
  Plan pricedAt(const passes::StepSizes& sizes, const Plan& chosen) const {
    const mlir::OwningOpRef<mlir::ModuleOp> graph = mlir::ModuleOp(graph_).clone();
    passes::resizeStep(*graph, sizes);
    Plan plan = passes::planGraph(
        *graph, {.devices = request_.devices,
                 .cluster = request_.cluster,
                 .options = {.memoryLimit = kNoLimit, .disable = request_.options.disable},
                 .checkpoint = chosen,
                 .dtype = request_.dtype});
    for (auto [op, original] : llvm::zip_equal(plan.ops, chosen.ops)) op.source = original.source;
    plan.generation = chosen.generation;
    plan.peakBytes = chosen.peakBytes;
    plan.notes = chosen.notes;
    plan.search = chosen.search;
    // The search's bound is on the smaller step.
    if (plan.search) plan.search->lowerBoundSeconds = 0;
    return plan;
  }

  PlannedGraph planWithin(int64_t limitOnEstimate) {
    PlannedGraph planned = {graph_.clone()};
    passes::resizeStep(*planned.graph, decodingSizes(kSearchedSequences));
    request_.options.memoryLimit = limitOnEstimate;
    Plan& plan = planned.plan = passes::planGraph(*planned.graph, request_);
    plan.generation = {generation_.maxBatchTokens, generation_.maxSequences, generation_.maxContext,
                       generation_.cachePages * kPageTokens};
    estimate_ = plan.peakBytes.total();
    passes::buildGenerationStep(*planned.graph, generation_);
    // They stay those of the step whose time is predicted.
    std::vector<PlannedCollective> collectives = plan.collectives;
    measure(planned, job_);
    plan.collectives = std::move(collectives);
    return planned;
  }

  mlir::ModuleOp graph_;
  passes::PlanRequest request_;
  const Job& job_;
  ProgramGeneration generation_;
  int64_t limit_;
  int64_t estimate_ = 0;  // The search's figure for the latest plan's memory.
};

}  // namespace

PlannedGraph planGeneration(mlir::ModuleOp graph, passes::PlanRequest request, const Job& job) {
  request.mayOverflow = true;
  return GenerationPlanner(graph, std::move(request), job).plan();
}

}  // namespace partita
