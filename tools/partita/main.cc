#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <iostream>

#include "base/support/text.h"
#include "compiler/driver/compiler.h"
#include "strategy/plan/status.h"
#include "tools/partita/arguments.h"
#include "tools/partita/calibrate/command.h"
#include "tools/partita/checkpoint/command.h"
#include "tools/partita/hub.h"
#include "tools/partita/print.h"
#include "tools/partita/strategy/command.h"

namespace partita::cli {
namespace {

constexpr int kDone = 0, kDiffers = 1;

template <class T>
T valueOf(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  const bool isRefusal = absl::IsInvalidArgument(result.status());
  throw Error(isRefusal ? Error::Kind::Refused : Error::Kind::Failed,
              std::string(result.status().message()));
}

[[noreturn]] void becomeProgram(const Arguments& arguments) {
  std::vector<std::string> words = {valueOf(programIn(arguments.folder))};
  words.insert(words.end(), arguments.programArguments.begin(), arguments.programArguments.end());
  std::vector<char*> argv(words.size() + 1);
  for (size_t at = 0; at < words.size(); ++at) argv[at] = words[at].data();
  execv(argv[0], argv.data());
  fail("cannot run ", printable(words[0]), ": ", std::strerror(errno));
}

OptionWords withLocalAdapter(OptionWords options) {
  if (const auto adapter = options.find("--adapter"); adapter != options.end()) {
    for (std::string& name : adapter->second) name = resolveHubName(name, HubFiles::Adapter);
  }
  return options;
}

Plan planModel(const std::string& model, const OptionWords& options) {
  return valueOf(plan({resolveHubName(model, HubFiles::Configs), withLocalAdapter(options)})).plan;
}

void printPlan(const Call& call, const Arguments& arguments) {
  const PlanReport report = valueOf(plan(call, /*compareWithBf16=*/!arguments.json));
  if (arguments.json) return printJson(std::cout, report.plan);
  printSummary(std::cout, report);
  if (arguments.ops) {
    printTables(std::cout, report.plan, arguments.allLayers);
  } else {
    const bool isSaved = call.options.contains("--save-strategy");
    std::cout << "\n--ops lists every op's strategy"
              << (isSaved ? ".\n" : ", and --save-strategy FILE keeps the plan.\n");
  }
}

std::string modelOf(const Arguments& arguments) {
  if (arguments.model.empty()) return {};
  const bool needsWeights =
      arguments.command != Command::Plan && !arguments.options.contains("--random-weights");
  return resolveHubName(arguments.model, needsWeights ? HubFiles::Weights : HubFiles::Configs);
}

int execute(const Arguments& arguments) {
  const Call call = {modelOf(arguments), withLocalAdapter(arguments.options),
                     [](const std::string& note) { std::cerr << "note: " + note + "\n"; }};
  switch (arguments.command) {
    case Command::Print:
      std::cout << arguments.text;
      break;
    case Command::Plan:
      printPlan(call, arguments);
      break;
    case Command::Compile:
      printCompilation(std::cout, valueOf(compile(call, arguments.folder, arguments.build)),
                       arguments.folder, arguments.build);
      break;
    case Command::Verify: {
      const Verification verification = valueOf(verify(call, arguments.inputs));
      printVerification(std::cout, verification);
      return verification.agrees() ? kDone : kDiffers;
    }
    case Command::Run:
      becomeProgram(arguments);
    case Command::Doctor:
      printRequirements(std::cout, valueOf(examineMachine()));
      break;
  }
  return kDone;
}

void setUpSignals() {
  // The compiler holds SIGTERM back while it has anything to clean up.
  if (std::signal(SIGTERM, [](int signal) { _exit(128 + signal); }) == SIG_IGN) {
    std::signal(SIGTERM, SIG_IGN);
  }
  // Children's statuses are lost if the caller ignored this one.
  std::signal(SIGCHLD, SIG_DFL);
  // A file that outgrows its limit is then an error with a message.
  std::signal(SIGXFSZ, SIG_IGN);
}

int run(const std::vector<std::string>& words) {
  setUpSignals();
  const absl::StatusOr<int> status = catchErrors([&] {
    int result = kDone;
    if (!words.empty() && words[0] == "checkpoint") {
      checkpoint::runCommand({words.begin() + 1, words.end()}, std::cout);
    } else if (!words.empty() && words[0] == "calibrate") {
      calibrate::runCommand({words.begin() + 1, words.end()}, std::cout, std::cerr);
    } else if (!words.empty() && words[0] == "strategy") {
      result =
          runStrategyCommand({words.begin() + 1, words.end()}, planModel, std::cout, std::cerr);
    } else {
      result = execute(parseArguments(words));
    }
    if (!std::cout.flush()) fail("standard output cannot be written: ", std::strerror(errno));
    return result;
  });
  if (status.ok()) return *status;
  std::cerr << concat("error: ", status.status().message(), '\n');
  return static_cast<int>(absl::IsInvalidArgument(status.status()) ? Error::Kind::Refused
                                                                   : Error::Kind::Failed);
}

}  // namespace
}  // namespace partita::cli

int main(int argc, char** argv) { return partita::cli::run({argv + 1, argv + argc}); }
