#include "tools/partita/strategy/arguments.h"

#include "CLI/CLI.hpp"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::cli {
namespace {

class Parser {
 public:
  Parser() {
    app_.allow_extras()->require_subcommand(0, 1);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.footer("A file is a checkpoint, its JSON form, or one of MindSpore's.");

    CLI::App* show = add("show", "Lists a plan's ops, strategies and layouts",
                         "plan.strategy --tensor lm_head.weight");
    CLI::Option* json = show->add_flag("--json", result_.json, "Prints one JSON object");
    show->add_option("--tensor", result_.name, "Draws which rank holds which slice of it")
        ->option_text("NAME")
        ->excludes(json);
    addAllLayers(show);

    CLI::App* diff = add("diff", "Lists what differs between two plans, and then exits with 1",
                         "old.strategy new.strategy");
    diff->add_option("OTHER", result_.other, "The file to compare it with")->required();
    addAllLayers(diff);

    add("explain", "Says where time and memory go, or why an op is split as it is",
        "plan.strategy matmul3")
        ->add_option("OP", result_.name, "An op, a glob of ops, or a parameter that ops read");

    addOutput(add("report", "Writes one page that needs no network", "plan.strategy -o plan.html"));

    CLI::App* convert = add("export", "Writes a plan in another format",
                            "plan.strategy --format json -o plan.json");
    convert
        ->add_option("--format", result_.format,
                     "partita, json or mindspore (its JSON, if OUT ends in .json)")
        ->option_text("FORMAT")
        ->required();
    addOutput(convert);
  }

  StrategyArguments parse(const std::vector<std::string>& words) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::CallForHelp&) {
      return {.help = app_.help()};
    } catch (const CLI::ParseError& error) {
      refuseExtras();
      const std::string message = printable(error.what());
      // CLI11 says "--tensor: 1 required NAME missing".
      const bool lacksValue = message.ends_with("missing");
      refuse(lacksValue ? message.substr(0, message.find(':')) + " needs a value" : message,
             seeHelp());
    }
    refuseExtras();
    return result_;
  }

 private:
  CLI::App* add(const std::string& name, const std::string& summary, const std::string& example) {
    CLI::App* command = app_.add_subcommand(name, summary)->group("Commands");
    command->footer(concat("Example:\n  partita strategy ", name, " ", example));
    command->preparse_callback([this, name](size_t) { result_.command = name; });
    command->add_option("FILE", result_.file, "A strategy file")->required();
    return command;
  }

  void addAllLayers(CLI::App* command) {
    command->add_flag("--all-layers", result_.allLayers, "Does not fold repeated layers");
  }

  void addOutput(CLI::App* command) {
    command->add_option("-o,--output", result_.output, "The file to write")
        ->option_text("OUT")
        ->required();
  }

  std::string seeHelp() const {
    return concat("; see `partita strategy ", result_.command, " --help`");
  }

  void refuseExtras() const {
    std::vector<std::string> extras = app_.remaining(/*recurse=*/true);
    std::erase(extras, "--");
    if (result_.command.empty()) {
      refuse(
          extras.empty() ? "strategy needs a command" : "unknown command " + printable(extras[0]),
          "; the commands are show, diff, explain, report and export");
    }
    if (extras.empty()) return;
    refuse(extras[0].starts_with('-') ? "unknown option " : "unexpected argument ",
           printable(extras[0]), seeHelp());
  }

  CLI::App app_{"Inspects and converts saved plans, without their models.", "partita strategy"};
  StrategyArguments result_;
};

}  // namespace

StrategyArguments parseStrategyArguments(const std::vector<std::string>& words) {
  return Parser().parse(words);
}

}  // namespace partita::cli
