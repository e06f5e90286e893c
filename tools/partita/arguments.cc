#include "tools/partita/arguments.h"

#include "absl/strings/str_replace.h"

#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/cli/command_line.h"
#include "tools/partita/commands.h"
#include "tools/partita/plan_options.h"

namespace partita::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  partita plan gpt2/ --devices 8 --dim batch=16 --dim seq=1024 --dtype bf16
  partita compile model.onnx -o out --devices 4 --shard 'matmul1=((2,2),(2,1))'
  partita run out --inputs in.safetensors --outputs out.safetensors
  partita compile gpt2/ -o out --train --loss causal-lm --dim batch=8 --dim seq=128
  partita train out --data tokens.safetensors --steps 100 --save checkpoint
  partita verify gpt2/ --devices 4 --tensor-parallel 4 --dim batch=2 --dim seq=64

`partita COMMAND --help` lists a command's options.
Exit status: 0 done, 1 verify or diff found a difference, 2 refused, 3 a build or a run failed.)";

class Parser {
 public:
  Parser() {
    commands_.app().set_version_flag("--version", "partita " PARTITA_VERSION, "Prints the version");
    addModelCommand(Command::Plan, "plan", "Shows how a model would be spread over devices",
                    "gpt2/ --devices 8 --dim batch=16 --dim seq=1024", [&](Flags& flags) {
                      flags.toggle("--json", "Prints one JSON object",
                                   [&] { result_.json = true; });
                      flags.toggle("--ops", "Also lists ops, tensors, stages and collectives",
                                   [&] { result_.ops = true; });
                      flags.toggle("--all-layers", "The same, with repeated layers not folded",
                                   [&] { result_.ops = result_.allLayers = true; });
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
    addCommand(Command::Print, "tune", "Fine-tunes a language model on a data file", "");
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
    if (const std::optional<std::string> text = commands_.parse(words)) return {.text = *text};
    checkComplete();
    result_.programArguments = runtime::wordsOf(runtime::Command::Run, runFlags_);
    return result_;
  }

 private:
  CLI::App& addCommand(Command kind, Text name, Text summary, Text example) {
    CLI::App& command = commands_.add(name, summary, example);
    command.preparse_callback([this, kind](size_t) { result_.command = kind; });
    return command;
  }

  void addModelCommand(Command kind, Text name, Text summary, Text example,
                       const std::function<void(Flags&)>& addOwnOptions) {
    CLI::App& command = addCommand(kind, name, summary, example);
    Commands::addOperand(command, "MODEL", "An .onnx, .pt2 or .mlir file, or a Hugging Face folder",
                         result_.model);
    Flags own(command, "Options");
    addOwnOptions(own);
    addPlanOptions(command, result_.options);
  }

  void addRun() {
    CLI::App& command = addCommand(Command::Run, "run", "Runs a compiled folder",
                                   "out --inputs in.safetensors --outputs out.safetensors");
    Commands::addOperand(command, "DIR", "What `partita compile` wrote", result_.folder);
    runtime::addProgramFlags(command, runtime::Command::Run, runFlags_);
  }

  void checkComplete() const {
    if (result_.command == Command::Doctor) return;
    if (result_.command == Command::Run)
      return commands_.require(result_.folder, "a compiled folder");
    commands_.require(result_.model, "a model");
    if (result_.command == Command::Compile) commands_.require(result_.folder, "-o DIR");
  }

  Commands commands_{"partita",
                     "Partita compiles a neural network into a program that runs on many GPUs.",
                     kFooter};
  Arguments result_;
  runtime::GivenFlags runFlags_;
};

constexpr const char* kTrainExample = R"(
Example:
  partita train out --data tokens.safetensors --steps 100 --lr 1e-4 --save checkpoint
)";

constexpr const char* kGenerateExample = R"(
Example:
  echo '{"id": "a", "prompt_ids": [1, 2], "max_new_tokens": 12}' |
    partita generate out --requests - --outputs -
)";

// The program's own help, as `partita` is called.
std::string helpOfProgram(Text command, const char* example) {
  return absl::StrReplaceAll(*runtime::readCommandLine({command, "--help"}).help,
                             {{"program " + command, concat("partita ", command, " DIR")},
                              {"this program's folder", "the folder DIR"}}) +
         example;
}

// The compiled program reads all but the folder.
Arguments forwardToProgram(std::vector<std::string> words, const char* example) {
  if (words.size() > 1 && (words[1] == "--help" || words[1] == "-h"))
    return {.text = helpOfProgram(words[0], example)};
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
  if (!words.empty() && words[0] == "train") return forwardToProgram(words, kTrainExample);
  if (!words.empty() && words[0] == "generate") return forwardToProgram(words, kGenerateExample);
  if (!words.empty() && words[0] == "tune") {
    refuse(
        "tune is a command of the Python package; install that with pip, and call its `partita`");
  }
  return Parser().parse(words);
}

}  // namespace partita::cli
