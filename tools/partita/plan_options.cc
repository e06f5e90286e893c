#include "tools/partita/plan_options.h"

#include "base/support/text.h"
#include "runtime/cli/flags.h"
#include "tools/partita/values.h"

namespace partita::cli {
namespace {

constexpr int64_t kMostDevices = 1 << 20;
constexpr int64_t kMostLabels = 1 << 24;
constexpr int64_t kMostMicrobatches = 1 << 20;
constexpr int64_t kMostTokens = (int64_t{1} << 31) - 1;

void addMachineOptions(Flags& flags, Options& options) {
  flags.once("--devices", "N", "How many devices (default 1)",
             [&](Text text) { options.devices = parseCount(text, kMostDevices); });
  flags.once("--cluster", "NAME|FILE",
             "A preset such as h100, a100, l40s or cpu, or a cluster file",
             [&](Text text) { options.cluster = text; });
  flags.once("--target", "cuda|cpu", "What to build for (default: the cluster's)", [&](Text text) {
    options.target = parseChoice<Target>(text, {{"cuda", Target::Cuda}, {"cpu", Target::Cpu}});
  });
  flags.once("--cuda-arch", "ARCH", "Such as 90 (default: the cluster's)",
             [&](Text text) { options.cudaArch = text.substr(text.starts_with("sm_") ? 3 : 0); });
  flags.once("--memory-limit", "SIZE", "For one device, such as 80GB or 40GiB",
             [&](Text text) { options.memoryLimit = parseBytes(text); });
}

void addModelOptions(Flags& flags, Options& options) {
  flags.repeatable("--dim", "NAME=SIZE", "Binds a symbolic dimension; repeatable", [&](Text text) {
    const auto [name, size] = parseDimension(text);
    const int64_t first = options.dims.emplace(name, size).first->second;
    if (first != size) refuse(printable(name), " is also given as ", first);
  });
  flags.once("--dtype", "f32|bf16|f16", "The type to compute in (default f32)", [&](Text text) {
    options.dtype =
        parseChoice<DType>(text, {{"f32", DType::F32}, {"bf16", DType::BF16}, {"f16", DType::F16}});
  });
  flags.once("--num-labels", "N", "Puts a fresh classification head on a Hugging Face model",
             [&](Text text) { options.numLabels = parseCount(text, kMostLabels); });
  flags.toggle("--ignore-unused-weights", "Accepts stored weights that the config does not use",
               [&] { options.ignoreUnusedWeights = true; });
  flags.once("--random-weights", "SEED", "Draws the weights at start-up",
             [&](Text text) { options.randomWeights = parseSeed(text); });
  flags.toggle("--weights-as-stored", "Takes an ONNX file's initializers as its parameters",
               [&] { options.weightsAsStored = true; });
  flags.repeatable("--disable", "WHAT",
                   "fused-attention, fusion, overlap or cuda-graphs; repeatable", [&](Text text) {
                     *parseChoice<bool*>(text, {{"fused-attention", &options.fusedAttention},
                                                {"fusion", &options.fusion},
                                                {"overlap", &options.overlap},
                                                {"cuda-graphs", &options.cudaGraphs}}) = false;
                   });
}

void addStrategyOptions(Flags& flags, Options& options) {
  flags.once("--mode", "MODE", "For unpinned ops: auto (default), semi-auto or data-parallel",
             [&](Text text) {
               options.mode = parseChoice<Mode>(text, {{"auto", Mode::Auto},
                                                       {"semi-auto", Mode::SemiAuto},
                                                       {"data-parallel", Mode::DataParallel}});
             });
  flags.repeatable("--shard", "NAME=TUPLES", "Pins ops, as in 'mlp.*=((2,2),(2,1))'; repeatable",
                   [&](Text text) { options.shards.push_back(text); });
  flags.once("--tensor-parallel", "T", "Splits heads, MLP width and vocabulary T ways",
             [&](Text text) { options.tensorParallel = parseCount(text, kMostDevices); });
  flags.once("--context-parallel", "C", "Splits the sequence C ways",
             [&](Text text) { options.contextParallel = parseCount(text, kMostDevices); });
  flags.once("--random-strategy", "SEED", "Draws unpinned ops' strategies, for testing",
             [&](Text text) { options.randomStrategy = parseSeed(text); });
  flags.once("--time-limit", "TIME", "Ends the search with the best plan so far, such as 30s",
             [&](Text text) { options.timeLimitSeconds = parseSeconds(text); });
  flags.once("--save-strategy", "FILE", "Writes a strategy checkpoint",
             [&](Text text) { options.saveStrategy = text; });
  flags.once("--load-strategy", "FILE", "Reads one; it supplies the options that are left out",
             [&](Text text) { options.loadStrategy = text; });
  flags.toggle("--adapt-strategy", "Moves the loaded plan to another device count",
               [&] { options.adaptStrategy = true; });
}

template <class Choice>
Choice parseNamed(Text text, std::initializer_list<Choice> choices) {
  std::vector<std::pair<std::string, Choice>> named;
  for (Choice choice : choices) named.emplace_back(nameOf(choice), choice);
  return parseChoice(text, named);
}

void addTrainingOptions(Flags& flags, Options& options) {
  const auto train = [&](bool trains) {
    if (options.train == !trains) refuse("--train and --no-train are both given");
    options.train = trains;
  };
  flags.toggle("--train", "A training step in place of inference", [=] { train(true); });
  flags.toggle("--no-train", "Inference, even if the loaded strategy is for training",
               [=] { train(false); });
  TrainingOptions& job = options.training;
  flags.once("--loss", "LOSS", "mse, cross-entropy or causal-lm", [&](Text text) {
    job.loss = parseNamed(text, {Loss::Mse, Loss::CrossEntropy, Loss::CausalLm});
  });
  flags.once("--loss-output", "NAME", "The output that the loss is of (default: the first)",
             [&](Text text) { job.lossOutput = text; });
  flags.once("--optimizer", "sgd|adamw", "The optimizer (default adamw)", [&](Text text) {
    job.optimizer = parseNamed(text, {Optimizer::Sgd, Optimizer::AdamW});
  });
  flags.repeatable("--freeze", "GLOB", "Parameters that are not trained; repeatable",
                   [&](Text text) { job.frozen.push_back(text); });
  flags.repeatable("--trainable", "GLOB", "The only parameters that are trained; repeatable",
                   [&](Text text) { job.trainable.push_back(text); });
  flags.once("--dropout", "P", "In place of the model's dropout rates",
             [&](Text text) { job.dropout = parseRate(text); });
  flags.once("--zero", "0|1|2|3", "Splits optimizer state (1), gradients (2) and parameters (3)",
             [&](Text text) {
               job.zero = parseChoice<int>(text, {{"0", 0}, {"1", 1}, {"2", 2}, {"3", 3}});
             });
  flags.once("--recompute", "HOW", "none, selective or full", [&](Text text) {
    job.recompute = parseNamed(text, {Recompute::None, Recompute::Selective, Recompute::Full});
  });
}

void addPipelineOptions(Flags& flags, PipelinePins& pins) {
  flags.once("--pipeline", "P", "How many stages",
             [&](Text text) { pins.stages = parseCount(text, kMostDevices); });
  flags.once("--virtual-stages", "V", "Chunks of the model on each stage",
             [&](Text text) { pins.virtualStages = parseCount(text, kMostDevices); });
  flags.once("--microbatches", "M", "Runs a step's batch in M parts",
             [&](Text text) { pins.microbatches = parseCount(text, kMostMicrobatches); });
  flags.once("--segment", "HOW", "Where to cut: cost (default), layer or uniform", [&](Text text) {
    pins.segment = parseNamed(text, {Segment::Cost, Segment::Layer, Segment::Uniform});
  });
}

void addGenerationOptions(Flags& flags, Options& options) {
  flags.toggle("--generate", "A step that serves a stream of requests",
               [&] { options.generate = true; });
  const auto limit = [&](Text name, Text help, std::optional<int64_t>& value) {
    flags.once(name, "N", help, [&value](Text text) { value = parseCount(text, kMostTokens); });
  };
  GenerationJob& job = options.generation;
  limit("--max-batch-tokens", "Tokens in one step", job.maxBatchTokens);
  limit("--max-sequences", "Sequences in one step", job.maxSequences);
  limit("--max-context", "Tokens of one sequence, with its prompt", job.maxContext);
  limit("--kv-cache-tokens", "The least that the cache holds (default: what fits)",
        job.cacheTokens);
}

}  // namespace

void addPlanOptions(CLI::App& command, Options& options) {
  Flags shared(command, "Plan options"), training(command, "Training"),
      pipeline(command, "Pipelines"), generation(command, "Generation");
  addMachineOptions(shared, options);
  addModelOptions(shared, options);
  addStrategyOptions(shared, options);
  addTrainingOptions(training, options);
  addPipelineOptions(pipeline, options.pipeline);
  addGenerationOptions(generation, options);
}

}  // namespace partita::cli
