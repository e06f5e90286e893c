#include "runtime/cli/options.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "runtime/cli/command_line.h"
#include "runtime/resident/messages.h"

namespace partita::runtime {
namespace {

Options optionsOf(Command command, const GivenFlags& flags) {
  Options options{command, flags};
  for (const auto& [name, values] : flags) {
    const ProgramFlag& flag = *findFlag(command, name);
    if (!flag.value) flag.take(options, "");
    for (const std::string& value : values) {
      try {
        flag.take(options, value);
      } catch (const Error& error) {
        refuse(name, " ", printable(value), ": ", error.what());
      }
    }
  }
  checkHyperparameters(options.training.hyperparameters);
  return options;
}

void refuseResults(Command command, const GivenFlags& flags) {
  for (const auto& [name, values] : flags) {
    const ProgramFlag& flag = *findFlag(command, name);
    const bool leadsToResults =
        flag.has(ProgramFlag::Writes) || flag.has(ProgramFlag::NoBenchmark) || name == "--requests";
    if (!leadsToResults || flag.has(ProgramFlag::Rehearsed)) continue;
    refuse("--rehearse runs one rank on made-up values and has no results, so it does not take ",
           name, "; leave one of them out");
  }
}

void checkConflicts(Command command, const GivenFlags& flags) {
  if (flags.contains("--rehearse")) refuseResults(command, flags);
  for (const char* other : {"--resume-if-present", "--weights"}) {
    if (!flags.contains("--resume") || !flags.contains(other)) continue;
    refuse("--resume and ", other, " both name where to start; give one of them");
  }
  for (const auto& [name, values] : flags) {
    for (const char* timing : {"--benchmark", "--profile"}) {
      if (!flags.contains(timing) || !findFlag(command, name)->has(ProgramFlag::NoBenchmark))
        continue;
      refuse(timing, " only times steps on one batch, so it does not take ", name);
    }
  }
}

void completeGeneration(Options& options) {
  if (!options.requests && (options.outputs || !options.benchmarkSteps)) {
    refuse(
        "--requests is missing; give a file with a request on each line, or - for standard input");
  }
  if (!options.outputs && !options.benchmarkSteps) options.outputs = "-";
  if (options.requests && (options.sequences || options.context)) {
    refuse(options.sequences ? "--sequences" : "--context",
           " sizes a --benchmark of random tokens, without --requests");
  }
}

}  // namespace

Options parseOptions(const std::vector<std::string>& words) {
  constexpr int64_t kUsualTimedSteps = 10;
  if (words.size() > 1 && words[0] == resident::kCommand) {
    std::vector<std::string> flags = {"run"};
    flags.insert(flags.end(), words.begin() + 2, words.end());
    Options options = parseOptions(flags);
    options.callerSocket = words[1];
    return options;
  }
  const CommandLine line = readCommandLine(words);
  if (line.help) return {.help = line.help};
  checkConflicts(line.command, line.flags);
  Options options = optionsOf(line.command, line.flags);
  const bool onlyTimes = options.profile || options.rehearsedRank;
  if (onlyTimes && !options.benchmarkSteps) options.benchmarkSteps = kUsualTimedSteps;
  if (options.command == Command::Generate) completeGeneration(options);
  return options;
}

TrainingOptions trainingOptionsOf(const GivenFlags& flags) {
  return optionsOf(Command::Train, flags).training;
}

}  // namespace partita::runtime
