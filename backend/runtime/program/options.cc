#include "backend/runtime/program/options.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/files.h"

namespace partita::runtime {
namespace {

int64_t parseSteps(const std::string& text) {
  constexpr int64_t kMostSteps = 100'000'000;
  int64_t steps = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), steps);
  if (error != std::errc() || *end != '\0' || steps < 1 || steps > kMostSteps) {
    refuse("--benchmark ", printable(text), ": give a number of steps from 1 to ", kMostSteps);
  }
  return steps;
}

void checkCommand(const std::vector<std::string>& arguments) {
  if (arguments.empty()) refuse("no command was given; try `run --inputs F --outputs F` or --help");
  const std::string& command = arguments[0];
  if (command == "train" || command == "generate") {
    refuse("`", command, "` is not available: this program was compiled for `run`");
  }
  if (command != "run") refuse("unknown command ", printable(command), "; try `run` or --help");
}

}  // namespace

Options parseOptions(const std::vector<std::string>& arguments) {
  Options options;
  options.wantsHelp = std::ranges::any_of(
      arguments, [](const std::string& word) { return word == "--help" || word == "-h"; });
  if (options.wantsHelp) return options;
  checkCommand(arguments);

  std::set<std::string> seen;
  for (size_t at = 1; at < arguments.size(); ++at) {
    const size_t equals = arguments[at].find('=');
    const std::string flag = arguments[at].substr(0, equals);
    if (flag == "--weights") {
      refuse("--weights is not available: this program reads no training checkpoints; ",
             "compile the model with the weights that you want");
    }
    if (flag != "--inputs" && flag != "--outputs" && flag != "--benchmark") {
      refuse("unknown argument ", printable(arguments[at]),
             "; `run` takes --inputs, --outputs and --benchmark");
    }
    if (!seen.insert(flag).second) refuse(flag, " is given twice");
    std::string value;
    if (equals != std::string::npos) {
      value = arguments[at].substr(equals + 1);
    } else if (at + 1 < arguments.size() && !arguments[at + 1].starts_with("--")) {
      value = arguments[++at];
    }
    if (value.empty()) refuse(flag, " needs a value");
    if (flag == "--benchmark") {
      options.benchmarkSteps = parseSteps(value);
    } else {
      (flag == "--inputs" ? options.inputs : options.outputs) = value;
    }
  }
  return options;
}

std::string_view usage() {
  return R"(Usage: program run [--inputs FILE] [--outputs FILE] [--benchmark N]

Runs the compiled model in this program's folder. Alone, it starts its ranks
through mpirun; under mpirun or srun it is one rank.

  --inputs FILE    Whole tensors under the model's names: .safetensors, .npz,
                   or .npy for a model with one required input.
  --outputs FILE   The same formats. Without it, each output is summarised.
  --benchmark N    Times N steps after a warm-up, on random inputs if none are
                   given, and prints one line of JSON.

Exit status: 0 done, 2 refused, 3 failed, 143 stopped by SIGTERM.
)";
}

}  // namespace partita::runtime
