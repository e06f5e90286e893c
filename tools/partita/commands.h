#pragma once

// What the parsers of `partita`, `partita strategy` and `partita checkpoint` share.

#include "runtime/cli/flags.h"
#include "strategy/options/syntax.h"

namespace partita::cli {

// A parser whose first word names a command.
class Commands {
 public:
  // `name` is what the user types before the command: "partita strategy".
  Commands(Text name, Text summary, Text footer);

  CLI::App& app() { return app_; }
  // `example` is the words after the command's name.
  CLI::App& add(Text name, Text summary, Text example);
  // A word without a flag. The caller says if it is missing.
  static void addOperand(CLI::App& command, Text name, Text help, std::string& value);

  // Returns the help or the version, if the words ask for one. Refuses a missing or unknown
  // command, and any word that the command does not take.
  std::optional<std::string> parse(const std::vector<std::string>& words);

  std::string chosen() const { return app_.get_subcommands().front()->get_name(); }
  // Refuses an empty value with "COMMAND needs WHAT".
  void require(Text value, Text what) const;

 private:
  std::string seeHelp() const;
  void refuseExtras() const;
  std::string listCommands() const;

  CLI::App app_;
};

// For a callback of Flags, which puts the flag and the word before the refusal.
template <class T>
T valueIn(const Syntax<T>& syntax, Text word) {
  const std::optional<T> value = syntax.parse(word);
  if (!value) refuse("give ", syntax.spelling.expected);
  return *value;
}

}  // namespace partita::cli
