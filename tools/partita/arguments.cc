#include "tools/partita/arguments.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/cli/command_line.h"
#include "runtime/cli/flags.h"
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
    if (const std::optional<std::string> text = parseWords(app_, words)) return {.text = *text};
    checkComplete();
    result_.programArguments = runtime::wordsOf(runtime::Command::Run, runFlags_);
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
    Flags own(command, "Options");
    addOwnOptions(own);
    addPlanOptions(command, result_.options);
  }

  void addRun() {
    CLI::App& command = addCommand(Command::Run, "run", "Runs a compiled folder",
                                   "out --inputs in.safetensors --outputs out.safetensors");
    addPath(command, "DIR", "What `partita compile` wrote", result_.folder);
    runtime::addProgramFlags(command, runtime::Command::Run, runFlags_);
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
  return Parser().parse(words);
}

}  // namespace partita::cli
