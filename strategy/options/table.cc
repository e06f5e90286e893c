// To add an option: give it a member in include/partita/options.h and a row here, and read the
// member where it matters. A saved one also needs its field in strategy/checkpoint.proto.

#include "strategy/options/table.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

#include "base/support/error.h"
#include "strategy/plan/mesh.h"

namespace partita {
namespace {

using namespace syntax;

constexpr bool kSaved = true;
constexpr int64_t kMostLabels = 1 << 24;
constexpr int64_t kMostLoraRank = 1 << 14;
constexpr int64_t kMostMicrobatches = 1 << 20;
constexpr int64_t kMostOverlapChunks = 64;
// A concat joins them, and an op has only so many factors.
constexpr int64_t kMostLossChunks = 32;
// The numbers of a generation step's batch are 32 bits wide.
constexpr int64_t kMostBatchTokens = 1 << 20, kMostTokens = 1 << 30;

Syntax<int64_t> count(const char* placeholder, int64_t most = kMaxDevices) {
  return integer(placeholder, 1, most);
}

std::vector<Option> makeTable() {
  using Training = v1::TrainingJob;
  using Generation = v1::GenerationJob;
  // clang-format off
  return {
    {"--devices", field(&Options::devices, count("N")),
     "How many devices (default 1)"},
    {"--cluster", field(&Options::cluster, text("NAME|FILE")),
     "A preset such as h100, gb200, l40s or cpu, or a cluster file"},
    {"--target", field(&Options::target, choice<Target>()),
     "What to build for (default: the cluster's)"},
    {"--cuda-arch", field(&Options::cudaArch, cudaArch()),
     "Such as 90 (default: the cluster's)"},
    {"--memory-limit", field(&Options::memoryLimit, bytes()),
     "For one device, such as 80GB or 40GiB"},

    {"--dim", field(&Options::dims, dimension()),
     "Binds a symbolic dimension"},
    {"--dtype", field(&Options::dtype, computeType()),
     "The type to compute in (default f32)", Topic::Plan, kSaved},
    {"--quantize", field(&Options::quantize, choice<v1::Quantization>({"none", "int8", "int4", "fp8"})),
     "Rounds the frozen weights of products, and keeps them narrow", Topic::Plan, kSaved, "none"},
    {"--products", field(&Options::products, choice<v1::Products>({"same", "fp8"})),
     "What the blocks' products multiply in (default: the same type)", Topic::Plan, kSaved},
    {"--num-labels", field(&Options::numLabels, count("N", kMostLabels)),
     "Puts a fresh classification head on a Hugging Face model", Topic::HuggingFaceFolder, kSaved},
    {"--packed", field(&Options::packed, toggle()),
     "Rows hold several documents; a 0 in position_ids starts one", Topic::HuggingFaceFolder, kSaved},
    {"--ignore-unused-weights", field(&Options::ignoreUnusedWeights, toggle()),
     "Accepts stored weights that the config does not use", Topic::Plan, kSaved},
    {"--weights-as-stored", field(&Options::weightsAsStored, toggle()),
     "Takes an ONNX file's initializers as its parameters", Topic::OnnxFile, kSaved},
    {"--random-weights", field(&Options::randomWeights, seed()),
     "Draws the weights at start-up"},
    {"--disable", field(&Options::disable,
                        choice<Optimization>({"fused-attention", "fusion", "overlap", "cuda-graphs"})),
     "Turns an optimization off, to find a fault"},

    {"--adapter", field(&Options::adapter, text("DIR")),
     "Adds a PEFT LoRA adapter; --train then trains only that", Topic::Plan, kSaved},
    {"--lora-rank", field(&Options::loraRank, count("R", kMostLoraRank)),
     "Adds a fresh LoRA adapter of this rank", Topic::Plan, kSaved},
    {"--lora-alpha", field(&Options::loraAlpha, positive("A")),
     "Scales a fresh adapter by A / R (default 8)", Topic::Plan, kSaved},
    {"--lora-targets", field(&Options::loraTargets, text("NAME,...")),
     "Its layers (default: every linear one but the head)", Topic::Plan, kSaved},
    {"--lora-modules-to-save", field(&Options::loraModulesToSave, text("NAME,...")),
     "Modules that it trains whole", Topic::Plan, kSaved},
    {"--lora-dropout", field(&Options::loraDropout, rate()),
     "Dropout of an adapter's inputs (default 0, or the adapter's)", Topic::Plan, kSaved},

    {"--mode", field(&Options::mode, choice<Mode>({"auto", "semi-auto", "data-parallel"})),
     "What happens to unpinned ops (default auto: a search)"},
    {"--shard", field(&Options::shards, opPin()),
     "Pins ops, as in 'mlp.*=((2,2),(2,1))'"},
    {"--tensor-parallel", field(&Options::tensorParallel, count("T")),
     "Splits heads, MLP width and vocabulary T ways"},
    {"--context-parallel", field(&Options::contextParallel, count("C")),
     "Splits the sequence C ways"},
    {"--expert-parallel", field(&Options::expertParallel, count("E")),
     "Splits the experts E ways, over devices that the other splits use too"},
    {"--context-attention", field(&Options::contextAttention,
                                  choice<v1::ContextAttention>({"gather", "heads", "ring"})),
     "How attention works over a split sequence"},
    {"--overlap-chunks", field(&Options::overlapChunks, count("N", kMostOverlapChunks)),
     "Runs a product and its collective in N overlapping parts; 1 is none", Topic::Plan, kSaved},
    {"--random-strategy", field(&Options::randomStrategy, seed()),
     "Draws unpinned ops' strategies, for testing"},
    {"--time-limit", field(&Options::timeLimitSeconds, seconds()),
     "Ends the search with the best plan so far, such as 30s"},
    {"--save-strategy", field(&Options::saveStrategy, text("FILE")),
     "Writes a strategy checkpoint"},
    {"--load-strategy", field(&Options::loadStrategy, text("FILE")),
     "Reads one; it supplies the options that are left out"},
    {"--adapt-strategy", field(&Options::adaptStrategy, toggle()),
     "Moves the loaded plan to another device count"},

    {"--train", field(&Options::train, toggle()),
     "A training step in place of inference"},
    {"--no-train", field(&Options::noTrain, toggle()),
     "Inference, even if the loaded strategy is for training"},
    {"--generate", field(&Options::generate, toggle()),
     "A step that serves a stream of requests"},
    {"--no-generate", field(&Options::noGenerate, toggle()),
     "Inference, even if the loaded strategy is for generation"},

    {"--loss", field(&Training::loss, choice<Loss>()),
     "What training minimises", Topic::Training, kSaved},
    {"--loss-output", field(&Training::lossOutput, text("NAME")),
     "The output that the loss is, or is of (default: the first)", Topic::Training, kSaved},
    {"--optimizer", field(&Training::optimizer, choice<Optimizer>()),
     "Default adamw; with none, `run` returns the gradients", Topic::Training, kSaved},
    {"--freeze", field(&Training::freeze, text("GLOB")),
     "Parameters that are not trained", Topic::Training, kSaved},
    {"--trainable", field(&Training::trainable, text("GLOB")),
     "The only parameters that are trained", Topic::Training, kSaved},
    {"--dropout", field(&Training::dropout, rate()),
     "In place of the model's dropout rates", Topic::Training, kSaved, "0"},
    {"--router-loss", field(&Training::routerLoss, weight()),
     "The weight of the load-balancing loss (default: the config's)", Topic::Training, kSaved, "0"},
    {"--zero", field(&Training::zero, integer("0|1|2|3", 0, 3)),
     "Splits optimizer state (1), gradients (2) and parameters (3)", Topic::Training, kSaved, "0"},
    {"--recompute", field(&Training::recompute, choice<Recompute>()),
     "What the backward pass computes again", Topic::Training, kSaved, "none"},
    {"--loss-chunks", field(&Training::lossChunks, count("N", kMostLossChunks)),
     "Makes the logits for 1/N of the tokens at a time", Topic::Training, kSaved, "1"},

    {"--pipeline", field(&Options::pipeline, count("P")),
     "How many stages", Topic::Pipeline},
    {"--virtual-stages", field(&Options::virtualStages, count("V")),
     "Chunks of the model on each stage", Topic::Pipeline},
    {"--microbatches", field(&Options::microbatches, count("M", kMostMicrobatches)),
     "Runs a step's batch in M parts", Topic::Pipeline},
    {"--pipeline-schedule", field(&Options::pipelineSchedule, choice<ScheduleKind>()),
     "The order of a training step's work", Topic::Pipeline},
    {"--segment", field(&Options::segment, choice<Segment>()),
     "Where to cut (default cost)", Topic::Pipeline},

    {"--max-batch-tokens", field(&Generation::maxBatchTokens, count("N", kMostBatchTokens)),
     "Tokens in one step", Topic::Generation, kSaved},
    {"--max-sequences", field(&Generation::maxSequences, count("N", kMostBatchTokens)),
     "Sequences in one step", Topic::Generation, kSaved},
    {"--max-context", field(&Generation::maxContext, count("N", kMostTokens)),
     "Tokens of one sequence, with its prompt", Topic::Generation, kSaved},
    {"--kv-cache-tokens", field(&Generation::kvCacheTokens, count("N", kMostTokens)),
     "The least that the cache holds (default: what fits)", Topic::Generation, kSaved},
  };
  // clang-format on
}

}  // namespace

std::string Option::apiName() const { return absl::StrReplaceAll(flag.substr(2), {{"-", "_"}}); }

const std::vector<Option>& optionTable() {
  static const std::vector<Option> kTable = makeTable();
  return kTable;
}

const Option& optionOf(const std::string& flag) {
  const auto found = std::ranges::find(optionTable(), flag, &Option::flag);
  if (found == optionTable().end()) fail("there is no option ", flag);
  return *found;
}

std::vector<const Option*> savedOptions(Topic section) {
  std::vector<const Option*> options;
  for (const Option& option : optionTable()) {
    const bool isOfJob = option.topic == Topic::Training || option.topic == Topic::Generation;
    if (option.isSaved && (isOfJob ? option.topic : Topic::Plan) == section) {
      options.push_back(&option);
    }
  }
  return options;
}

}  // namespace partita
