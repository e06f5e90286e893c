#pragma once

// Between a compiled program's words and its flags. It needs no MPI, so `partita` uses it too.

#include <optional>
#include <string>
#include <vector>

#include "runtime/cli/flag_table.h"

namespace CLI {
class App;
}

namespace partita::runtime {

struct CommandLine {
  Command command = Command::Run;
  GivenFlags flags;
  std::optional<std::string> help;  // If that is all that was asked for.
};

// Takes the words after the program's name. It leaves the flags' values unchecked.
CommandLine readCommandLine(const std::vector<std::string>& words);
std::vector<std::string> wordsOf(Command command, const GivenFlags& flags);

// Makes `app` parse the command's flags into `given`.
void addProgramFlags(CLI::App& app, Command command, GivenFlags& given);

}  // namespace partita::runtime
