#include "runtime/cli/options.h"

#include <algorithm>
#include <charconv>

#include "base/support/error.h"
#include "base/support/text.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {
namespace {

enum Trait : unsigned {
  Run = 1,
  Train = 2,
  Generate = 4,
  Saved = 8,
  Repeats = 16,
  Switch = 32,
  NoBenchmark = 64
};

struct KnownCommand {
  std::string_view name;
  Command command;
  Trait trait;
};

constexpr KnownCommand kCommands[] = {{"run", Command::Run, Run},
                                      {"train", Command::Train, Train},
                                      {"generate", Command::Generate, Generate}};

struct Flag {
  std::string_view name;
  unsigned traits;
};

constexpr Flag kFlags[] = {
    {"--inputs", Run},
    {"--requests", Generate},
    {"--outputs", Run | Generate},
    {"--weights", Run | Train | Generate},
    {"--benchmark", Run | Train | Generate},
    {"--profile", Run | Train | Generate},
    {"--timeout", Run | Train | Generate},
    {"--share-gpus", Run | Train | Generate | Switch},
    {"--sequences", Generate},
    {"--context", Generate},
    {"--data", Train | Saved | Repeats},
    {"--steps", Train | Saved},
    {"--epochs", Train | Saved},
    {"--shuffle", Train | Saved},
    {"--last-batch", Train | Saved},
    {"--lr", Train | Saved},
    {"--weight-decay", Train | Saved},
    {"--no-decay", Train | Saved | Repeats},
    {"--betas", Train | Saved},
    {"--epsilon", Train | Saved},
    {"--clip-norm", Train | Saved},
    {"--warmup-steps", Train | Saved},
    {"--schedule", Train | Saved},
    {"--seed", Train | Saved},
    {"--deterministic", Train | Saved | Switch},
    {"--log", Train | NoBenchmark},
    {"--eval-data", Train | Saved | Repeats | NoBenchmark},
    {"--eval-every", Train | Saved | NoBenchmark},
    {"--save", Train | NoBenchmark},
    {"--overwrite", Train | Switch | NoBenchmark},
    {"--save-every", Train | Saved | NoBenchmark},
    {"--resume", Train | NoBenchmark},
    {"--resume-if-present", Train | NoBenchmark},
};

unsigned traitsOf(std::string_view flag) {
  const auto* found = std::ranges::find(kFlags, flag, &Flag::name);
  return found == std::end(kFlags) ? 0 : found->traits;
}

const KnownCommand* commandIn(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return nullptr;
  const auto* found = std::ranges::find(kCommands, arguments[0], &KnownCommand::name);
  return found == std::end(kCommands) ? nullptr : found;
}

[[noreturn]] void refuseArgument(const std::string& argument, const std::string& flag,
                                 const KnownCommand& command) {
  for (const KnownCommand& other : kCommands) {
    if (!(traitsOf(flag) & other.trait)) continue;
    refuse(flag, " is an option of `", other.name, "`, not of `", command.name, "`");
  }
  for (const Flag& known : kFlags) {
    if (!(known.traits & command.trait) || !flag.starts_with("--")) continue;
    if (!looksLike(flag.substr(2), known.name.substr(2))) continue;
    refuse("unknown argument ", printable(argument), "; did you mean ", known.name, "?");
  }
  refuse("unknown argument ", printable(argument), "; `", command.name,
         " --help` lists the options");
}

Flags readFlags(const std::vector<std::string>& arguments, const KnownCommand& command) {
  Flags flags;
  for (size_t at = 1; at < arguments.size(); ++at) {
    const size_t equals = arguments[at].find('=');
    const std::string flag = arguments[at].substr(0, equals);
    const unsigned traits = traitsOf(flag);
    if (!(traits & command.trait)) refuseArgument(arguments[at], flag, command);
    if (flags.contains(flag) && !(traits & Repeats)) refuse(flag, " is given twice");
    std::vector<std::string>& values = flags[flag];
    if (traits & Switch) {
      if (equals != std::string::npos) refuse(flag, " takes no value");
      continue;
    }
    const auto hasNext = [&] {
      return at + 1 < arguments.size() && !arguments[at + 1].starts_with("--");
    };
    std::string value;
    if (equals != std::string::npos) {
      value = arguments[at].substr(equals + 1);
    } else if (hasNext()) {
      value = arguments[++at];
    }
    if (value.empty()) refuse(flag, " needs a value");
    if (flag == "--betas" && value.find(',') == std::string::npos && hasNext()) {
      value += "," + arguments[++at];
    }
    values.push_back(std::move(value));
    // As a shell's glob gives them.
    while ((traits & Repeats) && hasNext()) values.push_back(arguments[++at]);
  }
  return flags;
}

void checkConflicts(const Flags& flags) {
  for (const char* other : {"--resume-if-present", "--weights"}) {
    if (!flags.contains("--resume") || !flags.contains(other)) continue;
    refuse("--resume and ", other, " both name where to start; give one of them");
  }
  for (const auto& [flag, values] : flags) {
    for (const char* timing : {"--benchmark", "--profile"}) {
      if (!flags.contains(timing) || !(traitsOf(flag) & NoBenchmark)) continue;
      refuse(timing, " only times steps on one batch, so it does not take ", flag);
    }
  }
}

void readGenerationOptions(Options& options) {
  options.requests = valueOf(options.flags, "--requests");
  if (!options.requests && (options.outputs || !options.benchmarkSteps)) {
    refuse(
        "--requests is missing; give a file with a request on each line, or - for standard input");
  }
  if (!options.outputs && !options.benchmarkSteps) options.outputs = "-";
  const auto sizeOf = [&](const std::string& flag) -> std::optional<int64_t> {
    const std::optional<std::string> text = valueOf(options.flags, flag);
    if (!text) return std::nullopt;
    if (options.requests) refuse(flag, " sizes a --benchmark of random tokens, without --requests");
    return parseCount(flag, *text, 1, INT32_MAX);
  };
  options.sequences = sizeOf("--sequences");
  options.context = sizeOf("--context");
}

}  // namespace

std::optional<std::string> valueOf(const Flags& flags, const std::string& flag) {
  const auto found = flags.find(flag);
  if (found == flags.end() || found->second.empty()) return std::nullopt;
  return found->second.front();
}

int64_t parseCount(const std::string& flag, const std::string& text, int64_t least, int64_t most) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0' || count < least || count > most) {
    refuse(flag, " ", printable(text), ": give a whole number from ", least, " to ", most);
  }
  return count;
}

bool isSavedFlag(std::string_view flag) { return (traitsOf(flag) & Saved) != 0; }

Options parseOptions(const std::vector<std::string>& arguments) {
  constexpr int64_t kMostTimedSteps = 100'000'000;
  constexpr const char* kUsualProfiledSteps = "10";
  Options options;
  const KnownCommand* command = commandIn(arguments);
  if (command) options.command = command->command;
  options.wantsHelp = std::ranges::any_of(
      arguments, [](const std::string& word) { return word == "--help" || word == "-h"; });
  if (options.wantsHelp) return options;
  if (!command) {
    refuse(
        arguments.empty() ? "no command was given" : "unknown command " + printable(arguments[0]),
        "; try `run`, `train`, `generate` or --help");
  }

  options.flags = readFlags(arguments, *command);
  checkConflicts(options.flags);
  options.inputs = valueOf(options.flags, "--inputs");
  options.outputs = valueOf(options.flags, "--outputs");
  options.weights = valueOf(options.flags, "--weights");
  options.profile = valueOf(options.flags, "--profile");
  if (options.profile) options.flags.insert({"--benchmark", {kUsualProfiledSteps}});
  if (const std::optional<std::string> steps = valueOf(options.flags, "--benchmark")) {
    options.benchmarkSteps = parseCount("--benchmark", *steps, 1, kMostTimedSteps);
  }
  if (options.command == Command::Generate) readGenerationOptions(options);
  return options;
}

std::string_view usage(Command command) {
  if (command == Command::Generate) {
    return R"(Usage: program generate --requests FILE [--outputs FILE] [--weights CKPT]
       program generate --benchmark N [--sequences N] [--context N]

Answers requests as they come, with the model in this program's folder. Alone,
it starts its ranks through mpirun; under mpirun or srun it is one rank.

  --requests FILE  A line of JSON for each; - is standard input.
                     {"id": "a", "prompt_ids": [1, 2], "max_new_tokens": 12}
                   It may have temperature, top_k, top_p, seed, stop_ids, and
                   "stream": true for a line a token.
  --outputs FILE   A line for each, in any order; by default standard output.
                     {"id": "a", "output_ids": [5, 3], "finish_reason": "stop"}
                   A refused request gets "error", and stops no other.
  --weights CKPT   A checkpoint of any layout, in place of the folder's weights.
  --benchmark N    Times N steps that decode a token for each sequence, and
                   prints one line of JSON. It takes the first requests' prompts,
                   or else random tokens:
  --sequences N    How many sequences (1).
  --context N      How many tokens each has (up to 1024).
  --profile FILE   As --benchmark, then times each kernel: a table, and in FILE
                   a trace for Perfetto or chrome://tracing.
  --timeout S      Ends the job if a rank is frozen for S seconds (600).
  --share-gpus     Lets ranks share a GPU in a job of several hosts.

Exit status: 0 done, 2 refused, 3 failed, 143 stopped by SIGTERM.
)";
  }
  if (command == Command::Run) {
    return R"(Usage: program run [--inputs FILE] [--outputs FILE] [--weights CKPT] [--benchmark N]

Runs the compiled model in this program's folder. Alone, it starts its ranks
through mpirun; under mpirun or srun it is one rank. For a model that was
compiled with --train or --generate, see `program train --help` or
`program generate --help`.

  --inputs FILE    Whole tensors under the model's names: .safetensors, .npz,
                   or .npy for a model with one required input.
  --outputs FILE   The same formats. Without it, each output is summarised.
  --weights CKPT   A checkpoint of any layout, in place of the folder's weights.
  --benchmark N    Times N steps after a warm-up, on random inputs if none are
                   given, and prints one line of JSON.
  --profile FILE   As --benchmark, then times each kernel: a table, and in FILE
                   a trace for Perfetto or chrome://tracing.
  --timeout S      Ends the job if a rank is frozen for S seconds (600).
  --share-gpus     Lets ranks share a GPU in a job of several hosts.

Exit status: 0 done, 2 refused, 3 failed, 143 stopped by SIGTERM.
)";
  }
  return R"(Usage: program train --data FILE --steps N [options]

Trains the model in this program's folder. Alone, it starts its ranks through
mpirun; under mpirun or srun it is one rank.

Data
  --data FILE...       .safetensors, .npz or .npy files, read as one table. Its
                       columns are the model's inputs and `labels`.
  --steps N            Trains until step N, or until the data ends.
  --epochs N           Passes over the data (1).
  --shuffle SEED       A new order each epoch, the same on any layout.
  --last-batch MODE    For a short batch: pad (default), drop or error.
Optimizer
  --lr X               The learning rate (0.001).
  --schedule KIND      constant (default), linear or cosine, to 0 at --steps.
  --warmup-steps N     The rate first rises from 0.
  --weight-decay X     (0)
  --no-decay GLOB...   Parameters without decay.
  --betas X,Y          AdamW's (0.9,0.999).
  --epsilon X          AdamW's (1e-8).
  --clip-norm X        The largest global norm of the gradient.
  --seed N             For dropout (0).
  --deterministic      On GPUs too, equal runs give equal bits.
Results
  --log FILE           A line of JSON for each step.
  --eval-data FILE...  Prints loss and accuracy at the end; --steps 0 does only that.
  --eval-every N       And every N steps.
  --benchmark N        Only times N steps, on the first batch or a random one.
  --profile FILE       And each kernel: a table, and in FILE a Chrome trace.
Checkpoints
  --save CKPT          At the end, and when the run is stopped.
  --save-every N       And every N steps.
  --overwrite          Lets --save replace a checkpoint that was not resumed.
  --resume CKPT        Goes on from a checkpoint of any layout, with its options
                       unless they are given again.
  --resume-if-present CKPT
  --weights CKPT       Starts a new run from a checkpoint's parameters.
Ranks
  --timeout S          Ends the job if a rank is frozen for S seconds (600).
  --share-gpus         Lets ranks share a GPU in a job of several hosts.

Exit status: 0 done, 2 refused, 3 failed, 143 stopped by SIGTERM.
)";
}

}  // namespace partita::runtime
