#include "tools/partita/arguments.h"

#include <algorithm>

#include "CLI/CLI.hpp"

#include "base/files.h"
#include "tools/partita/values.h"

namespace partita::cli {
namespace {

using Text = const std::string&;

constexpr int64_t kMostDevices = 1 << 20;
constexpr int64_t kMostLabels = 1 << 24;
constexpr int64_t kMostMicrobatches = 1 << 20;
constexpr int64_t kMostTokens = (int64_t{1} << 31) - 1;
constexpr const char* kPlanGroup = "Plan options";

constexpr const char* kFooter = R"(Examples:
  partita plan gpt2/ --devices 8 --dim batch=16 --dim seq=1024 --dtype bf16
  partita compile model.onnx -o out --devices 4 --shard 'matmul1=((2,2),(2,1))'
  partita run out --inputs in.safetensors --outputs out.safetensors
  partita compile gpt2/ -o out --train --loss causal-lm --dim batch=8 --dim seq=128
  partita train out --data tokens.safetensors --steps 100 --save checkpoint
  partita verify gpt2/ --devices 4 --tensor-parallel 4 --dim batch=2 --dim seq=64

`partita COMMAND --help` lists a command's options.
Exit status: 0 done, 1 verify or diff found a difference, 2 refused, 3 a build or a run failed.)";

// Options that take one value. CLI11 finds them; the messages about their values are ours.
class Flags {
 public:
  Flags(CLI::App& command, std::string group) : command_(command), group_(std::move(group)) {}

  void repeatable(Text name, Text value, Text help, const std::function<void(Text)>& take) {
    const auto takeAll = [flag = name.substr(0, name.find(',')),
                          take](const CLI::results_t& texts) {
      for (Text text : texts) {
        if (text.empty() || text.starts_with("--")) refuse(flag, " needs a value");
        try {
          take(text);
        } catch (const Error& error) {
          refuse(flag, " ", printable(text), ": ", error.what());
        }
      }
      return true;
    };
    command_.add_option(name, CLI::callback_t(takeAll), help)
        ->option_text(value)
        ->group(group_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  void once(Text name, Text value, Text help, const std::function<void(Text)>& take) {
    repeatable(name, value, help, [take, first = std::string()](Text text) mutable {
      if (!first.empty() && first != text) refuse("it is also given as ", printable(first));
      first = text;
      take(text);
    });
  }

  void toggle(Text name, Text help, const std::function<void()>& take) {
    command_.add_flag_callback(name, take, help)->group(group_)->disable_flag_override();
  }

 private:
  CLI::App& command_;
  std::string group_;
};

void addMachineOptions(Flags& flags, Options& options) {
  flags.once("--devices", "N", "How many devices (default 1)",
             [&](Text text) { options.devices = parseCount(text, kMostDevices); });
  flags.once("--cluster", "NAME|FILE", "h100, h200, a100, cpu or a cluster file",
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
  flags.once("--random-weights", "SEED", "Draws the weights at start-up",
             [&](Text text) { options.randomWeights = parseSeed(text); });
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

// Ours is the message for a missing path, so CLI11 takes the path to be optional.
class HelpFormatter : public CLI::Formatter {
  std::string make_option_usage(const CLI::Option* option) const override {
    return option->get_name();
  }
};

class Parser {
 public:
  Parser() {
    app_.footer(kFooter);
    app_.allow_extras();
    app_.require_subcommand(0, 1);
    app_.formatter(std::make_shared<HelpFormatter>());
    app_.get_formatter()->column_width(30);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.set_version_flag("--version", "partita " PARTITA_VERSION, "Prints the version");

    addModelCommand(Command::Plan, "plan", "Shows how a model would be spread over devices",
                    "gpt2/ --devices 8 --dim batch=16 --dim seq=1024", [&](Flags& flags) {
                      flags.toggle("--json", "Prints one JSON object",
                                   [&] { result_.json = true; });
                      flags.toggle("--all-layers", "Does not fold repeated layers",
                                   [&] { result_.allLayers = true; });
                    });
    addModelCommand(Command::Compile, "compile", "Writes and builds a model's program",
                    "model.onnx -o out --devices 4 --dim batch=8", [&](Flags& flags) {
                      flags.once("-o,--output", "DIR", "The folder to write",
                                 [&](Text text) { result_.folder = text; });
                      flags.toggle("--no-build", "Only writes the source",
                                   [&] { result_.build = false; });
                    });
    addRun();
    addCommand(Command::Print, "train", "Trains a folder that was compiled with --train", "");
    addCommand(Command::Print, "generate", "Serves a folder that was compiled with --generate", "");
    addModelCommand(Command::Verify, "verify", "Runs a plan against one device",
                    "model.onnx --devices 3 --random-strategy 1", [&](Flags& flags) {
                      flags.once("--inputs", "FILE", "The tensors to run on (default: random)",
                                 [&](Text text) { result_.inputs = text; });
                    });
    addCommand(Command::Print, "strategy", "Inspects, compares and converts saved plans", "");
    addCommand(Command::Print, "checkpoint", "Shows, converts or exports a weight checkpoint", "");
    addCommand(Command::Print, "calibrate", "Measures this machine, and writes a cluster file", "");
    addCommand(Command::Doctor, "doctor", "Lists what is installed, and what is missing", "");
  }

  Arguments parse(const std::vector<std::string>& words) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::CallForVersion&) {
      return {.text = app_.version() + "\n"};
    } catch (const CLI::CallForHelp&) {
      return {.text = app_.help()};
    } catch (const CLI::ParseError& error) {
      const std::string message = printable(error.what());
      // CLI11 says "--dim: 1 required missing" and "json was given a disallowed flag override".
      if (message.ends_with("missing"))
        refuse(message.substr(0, message.find(':')), " needs a value");
      if (message.ends_with("flag override"))
        refuse("--", message.substr(0, message.find(' ')), " takes no value");
      refuse(message);
    }
    checkComplete();
    return result_;
  }

 private:
  CLI::App& addCommand(Command kind, Text name, Text summary, Text example) {
    CLI::App& command = *app_.add_subcommand(name, summary);
    command.group("Commands")->allow_extras();
    command.footer(concat("Example:\n  partita ", name, example.empty() ? "" : " ", example));
    command.preparse_callback([this, kind](size_t) { result_.command = kind; });
    return command;
  }

  static void addPath(CLI::App& command, Text name, Text help, std::filesystem::path& path) {
    const auto take = [&path](const CLI::results_t& texts) {
      path = texts[0];
      return true;
    };
    command.add_option(name, CLI::callback_t(take), help);
  }

  void addModelCommand(Command kind, Text name, Text summary, Text example,
                       const std::function<void(Flags&)>& addOwnOptions) {
    CLI::App& command = addCommand(kind, name, summary, example);
    addPath(command, "MODEL", "An .onnx file, a Hugging Face folder or an .mlir file",
            result_.model);
    Flags own(command, "Options"), shared(command, kPlanGroup);
    addOwnOptions(own);
    addMachineOptions(shared, result_.options);
    addModelOptions(shared, result_.options);
    addStrategyOptions(shared, result_.options);
    Flags training(command, "Training");
    addTrainingOptions(training, result_.options);
    Flags pipeline(command, "Pipelines"), generation(command, "Generation");
    addPipelineOptions(pipeline, result_.options.pipeline);
    addGenerationOptions(generation, result_.options);
  }

  void addRun() {
    CLI::App& command = addCommand(Command::Run, "run", "Runs a compiled folder",
                                   "out --inputs in.safetensors --outputs out.safetensors");
    result_.programArguments = {"run"};
    addPath(command, "DIR", "What `partita compile` wrote", result_.folder);
    const auto forward = [&](Text group, Text name, Text value, Text help) {
      Flags(command, group).once(name, value, help, [this, name](Text text) {
        result_.programArguments.insert(result_.programArguments.end(), {name, text});
      });
    };
    forward("Options", "--inputs", "FILE", "Whole tensors: .safetensors, .npz or .npy");
    forward("Options", "--outputs", "FILE", "The same formats (default: print a summary)");
    forward("Options", "--benchmark", "N", "Times N steps, and prints one line of JSON");
    forward("Options", "--weights", "CKPT", "A training checkpoint, in place of DIR's weights");
  }

  void checkComplete() const {
    const std::vector<std::string> extras = app_.remaining(/*recurse=*/true);
    const auto extra = std::ranges::find_if(extras, [](Text word) { return word != "--"; });
    if (result_.command == Command::Print) {
      refuse(
          extra == extras.end() ? "no command was given" : "unknown command " + printable(*extra),
          "; the commands are plan, compile, run, train, generate, verify, strategy, checkpoint, ",
          "calibrate and doctor");
    }
    const std::string name = app_.get_subcommands()[0]->get_name();
    const std::string seeHelp = concat("; see `partita ", name, " --help`");
    if (extra != extras.end()) {
      refuse(extra->starts_with('-') ? "unknown option " : "unexpected argument ",
             printable(*extra), seeHelp);
    }
    if (result_.command == Command::Doctor) return;
    if (result_.command == Command::Run) {
      if (result_.folder.empty()) refuse("run needs a compiled folder", seeHelp);
    } else if (result_.model.empty()) {
      refuse(name, " needs a model", seeHelp);
    } else if (result_.command == Command::Compile && result_.folder.empty()) {
      refuse("compile needs -o DIR", seeHelp);
    }
  }

  CLI::App app_{"Partita compiles a neural network into a program that runs on many GPUs.",
                "partita"};
  Arguments result_;
};

constexpr const char* kTrainHelp = R"(Trains a folder that was compiled with --train.

Usage: partita train DIR --data FILE --steps N [OPTIONS]

The options are those of DIR's own program: `partita train DIR --help` lists them.

Example:
  partita train out --data tokens.safetensors --steps 100 --lr 1e-4 --save checkpoint
)";

constexpr const char* kGenerateHelp = R"(Serves a folder that was compiled with --generate.

Usage: partita generate DIR --requests FILE --outputs FILE [OPTIONS]

The options are those of DIR's own program: `partita generate DIR --help` lists them.

Example:
  echo '{"id": "a", "prompt_ids": [1, 2], "max_new_tokens": 12}' |
    partita generate out --requests - --outputs -
)";

// The compiled program reads all but the folder.
Arguments forwardToProgram(std::vector<std::string> words, const char* help) {
  if (words.size() > 1 && (words[1] == "--help" || words[1] == "-h")) return {.text = help};
  if (words.size() == 1 || words[1].empty() || words[1].starts_with('-')) {
    refuse(words[0], " needs a compiled folder, before its options; see `partita ", words[0],
           " --help`");
  }
  const std::string folder = words[1];
  words.erase(words.begin() + 1);
  return {.command = Command::Run, .folder = folder, .programArguments = std::move(words)};
}

}  // namespace

Arguments parseArguments(const std::vector<std::string>& words) {
  if (!words.empty() && words[0] == "train") return forwardToProgram(words, kTrainHelp);
  if (!words.empty() && words[0] == "generate") return forwardToProgram(words, kGenerateHelp);
  // CLI11 would take the next word for the value.
  for (Text word : words) {
    if (word.starts_with("--") && word.find('=') == word.size() - 1)
      refuse(printable(word), " needs a value");
  }
  return Parser().parse(words);
}

}  // namespace partita::cli
