#include "tests/passes/plan/random_jobs.h"

#include "passes/plan/simulation/finished_step.h"
#include "passes/plan/simulation/step_times.h"
#include "tests/support/gradients.h"
#include "tests/support/random_experts.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  template <class T>
  T oneOf(std::initializer_list<T> items) {
    return items.begin()[random_() % items.size()];
  }

  Graph decoder(bool isLarge, int64_t rows, std::string& description) {
    const int width = isLarge ? oneOf({1024, 2048, 4096, 8192}) : oneOf({64, 128, 256});
    const int seq = isLarge ? oneOf({1024, 2048, 4096}) : oneOf({16, 64, 128});
    const int vocabulary = isLarge ? oneOf({32000, 50257, 128256}) : oneOf({211, 1000});
    const int heads = width / (isLarge ? 128 : 8), layers = oneOf({4, 5, 6});
    const bool isGpt2 = oneOf({false, true});
    description = concat(isGpt2 ? "gpt2" : "llama", " width ", width, " layers ", layers,
                         " vocabulary ", vocabulary, " batch ", rows, "x", seq);
    const std::string sizes = concat(R"("vocab_size": )", vocabulary, "}");
    if (isGpt2) {
      return fromConfig(concat(R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],)",
                               R"("n_positions": 4096, "n_embd": )", width, R"(, "n_head": )",
                               heads, R"(, "n_layer": )", layers, ", ", sizes),
                        rows, seq);
    }
    return fromConfig(
        concat(R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],)",
               R"("max_position_embeddings": 4096, "hidden_size": )", width,
               R"(, "intermediate_size": )", 3 * width, R"(, "num_attention_heads": )", heads,
               R"(, "num_key_value_heads": )", heads / oneOf({1, 4}), R"(, "num_hidden_layers": )",
               layers, ", ", sizes),
        rows, seq);
  }

  PlanRequest request(Models models, Layouts layouts) {
    const bool isMixed = models == Models::Mixed;
    PlanRequest request{.devices = isMixed ? oneOf({2, 3, 4, 6}) : oneOf({2, 4, 8, 16}),
                        .cluster = clusterNamed(oneOf({"h100", "h100", "a100", "cpu"})),
                        .options = {.memoryLimit = int64_t{1} << 50},
                        .findsRunnersUp = false};
    if (request.cluster.isGpu() && !isMixed)
      request.dtype = oneOf({DType::BF16, DType::BF16, DType::F32});
    if (oneOf({false, true, true})) {
      request.training = {
          .loss = isMixed ? Loss::Mse : Loss::CausalLm,
          .optimizer = oneOf({Optimizer::AdamW, Optimizer::AdamW, Optimizer::Sgd}),
          .zero = oneOf({0, 1, 2, 3}),
          .recompute = oneOf({Recompute::None, Recompute::Selective, Recompute::Full})};
    }
    if (layouts == Layouts::Drawn) request.options.randomStrategy = random_();
    if (isMixed) return request;
    request.options.microbatches = oneOf({1, 1, 2, 4});
    if (oneOf({false, false, true}))
      request.options = pinning({2, oneOf({1, 2}), oneOf({4, 8})}, request.options);
    const int64_t devices = request.devices / request.options.pipeline.value_or(1);
    if (layouts == Layouts::Drawn || devices == 1) return request;
    const int recipe = oneOf({0, 1, 2, 3});  // The first is none.
    if (recipe > 0)
      request.options.tensorParallel = recipe == 2 ? std::min(devices, oneOf<int64_t>({2, 8})) : 1;
    if (recipe == 3) request.options.contextParallel = 2;
    return request;
  }

  std::mt19937& random() { return random_; }

 private:
  std::mt19937 random_;
};

std::string describe(const PlanRequest& request, const Plan& plan) {
  const auto& [stages, virtualStages, microbatches, schedule] = plan.pipeline;
  std::string text = concat(request.devices, " ", request.cluster.name, " ", nameOf(request.dtype),
                            " tensor ", request.options.tensorParallel.value_or(0), " context ",
                            request.options.contextParallel.value_or(0), " pipeline ", stages, ",",
                            virtualStages, ",", microbatches, " ", nameOf(schedule));
  if (!plan.training) return text;
  return concat(text, " ", nameOf(plan.training->optimizer), " zero ", *plan.training->zero,
                " recompute ", nameOf(*plan.training->recompute));
}

}  // namespace

double BuiltPlan::timeError() const { return searched.stepSeconds / finished.stepSeconds - 1; }

double BuiltPlan::memoryError() const {
  int64_t live = 0;
  for (const backend::StageSummary& stage : step.stages)
    live = std::max(live, stage.weightBytes + stage.livePeakBytes);
  const int64_t figure = searched.peakBytes.total() - searched.cluster.workspaceBytes;
  return static_cast<double>(figure) / static_cast<double>(live) - 1;
}

BuiltPlan buildPlan(mlir::ModuleOp graph, const PlanRequest& request) {
  BuiltPlan built{.searched = passes::planGraph(graph, request)};
  built.description = describe(request, built.searched);
  backend::Options options{
      .target = request.cluster.isGpu() ? backend::Target::Cuda : backend::Target::Cpu,
      .overlap = request.overlaps()};
  passes::choosePartsFor(graph, request.cluster, request.options, options);
  built.step = passes::summarizeStep(graph, built.searched.training, options);
  passes::takeStepTimes(built.step, built.finished = built.searched);
  return built;
}

BuiltPlan buildRandomJob(Models models, Layouts layouts, unsigned seed) {
  Draw draw(seed);
  PlanRequest request = draw.request(models, layouts);
  std::string model = "a random graph";
  const auto drawGraph = [&] {
    const int64_t rows = request.devices * *request.options.microbatches * draw.oneOf({1, 2});
    return draw.decoder(models == Models::Large, rows, model);
  };
  Graph graph = models == Models::Mixed ? Graph() : drawGraph();
  if (models == Models::Mixed) {
    ir::NamedTensors inputs = buildRandomDenseGraph(graph, draw.random());
    const bool hasLoss = request.training && attachLossToAllOutputs(graph, inputs, draw.random());
    if (!hasLoss) request.training.reset();
    // It has no parameters, so the step returns the gradients of its inputs.
    if (hasLoss) request.training->optimizer = Optimizer::None;
  }
  // A random graph has its loss already.
  BuiltPlan built =
      buildPlan(*prepared(graph, models == Models::Mixed ? PlanRequest() : request), request);
  built.description = concat("seed ", seed, ": ", model, " on ", built.description);
  return built;
}

}  // namespace partita::testing
