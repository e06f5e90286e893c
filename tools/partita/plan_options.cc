#include "tools/partita/plan_options.h"

#include "runtime/cli/flags.h"
#include "strategy/options/words.h"

namespace partita::cli {
namespace {

const char* headingOf(Topic topic) {
  switch (topic) {
    case Topic::Plan:
    case Topic::OnnxFile:
    case Topic::HuggingFaceFolder:
      break;
    case Topic::Pipeline:
      return "Pipelines";
    case Topic::Training:
      return "Training";
    case Topic::Generation:
      return "Generation";
  }
  return "Plan options";
}

}  // namespace

void addPlanOptions(CLI::App& command, OptionWords& words) {
  for (const Option& option : optionTable()) {
    if (option.field.kind == ValueKind::Toggle) {
      Flags(command, headingOf(option.topic)).toggle(option.flag, option.help, [&] {
        setOption(words, option, {"true"});
      });
      continue;
    }
    const auto take = [&](const CLI::results_t& values) {
      for (Text value : values) {
        if (value.empty() || value.starts_with("--")) refuse(option.flag, " needs a value");
      }
      setOption(words, option, values);
      return true;
    };
    command
        .add_option(option.flag, CLI::callback_t(take),
                    concat(option.help, option.field.isRepeatable ? "; repeatable" : ""))
        ->option_text(option.field.placeholder)
        ->group(headingOf(option.topic))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

}  // namespace partita::cli
