#include "tools/partita/commands.h"

namespace partita::cli {
namespace {

// Ours is the message for a missing operand, so CLI11 takes it to be optional.
class HelpFormatter : public CLI::Formatter {
  std::string make_option_usage(const CLI::Option* option) const override {
    const bool isOperand = option->get_type_name().empty();
    return isOperand ? option->get_name() : "[" + option->get_name() + "]";
  }
};

}  // namespace

Commands::Commands(Text name, Text summary, Text footer) : app_(summary, name) {
  app_.footer(footer)->allow_extras()->require_subcommand(0, 1);
  app_.formatter(std::make_shared<HelpFormatter>());
  app_.get_formatter()->column_width(30);
  app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
}

CLI::App& Commands::add(Text name, Text summary, Text example) {
  CLI::App& command = *app_.add_subcommand(name, summary);
  command.group("Commands")->allow_extras();
  command.footer(
      concat("Example:\n  ", app_.get_name(), " ", name, example.empty() ? "" : " ", example));
  return command;
}

void Commands::addOperand(CLI::App& command, Text name, Text help, std::string& value) {
  const auto take = [&value](const CLI::results_t& texts) {
    value = texts[0];
    return true;
  };
  command.add_option(name, CLI::callback_t(take), help);
}

std::optional<std::string> Commands::parse(const std::vector<std::string>& words) {
  if (std::optional<std::string> text = parseWords(app_, words)) return text;
  refuseExtras();
  if (app_.get_subcommands().empty()) refuse("no command was given", listCommands());
  return std::nullopt;
}

void Commands::require(Text value, Text what) const {
  if (value.empty()) refuse(chosen(), " needs ", what, seeHelp());
}

std::string Commands::seeHelp() const {
  return concat("; see `", app_.get_name(), " ", chosen(), " --help`");
}

void Commands::refuseExtras() const {
  for (Text word : app_.remaining(/*recurse=*/true)) {
    if (word == "--") continue;
    if (app_.get_subcommands().empty()) refuse("unknown command ", printable(word), listCommands());
    refuse(word.starts_with('-') ? "unknown option " : "unexpected argument ", printable(word),
           seeHelp());
  }
}

std::string Commands::listCommands() const {
  const std::vector<const CLI::App*> all = app_.get_subcommands(nullptr);
  std::string text = "; the commands are " + all.front()->get_name();
  for (size_t at = 1; at < all.size(); ++at) {
    text += (at + 1 == all.size() ? " and " : ", ") + all[at]->get_name();
  }
  return text;
}

}  // namespace partita::cli
