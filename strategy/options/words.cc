#include "strategy/options/words.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

using Stored = OptionField::Stored;

void store(Options& options, const Option& option, const std::vector<std::string>& values) {
  std::vector<std::string> first;
  for (const std::string& value : values) {
    const auto refuseValue = [&](const std::string& why) {
      refuse(option.flag, " ", printable(value), ": ", why);
    };
    const Stored stored = option.field.store(options, value);
    if (stored == Stored::Unreadable) refuseValue("give " + option.field.expected);
    if (stored == Stored::Contradicted) {
      const std::string name = value.substr(0, value.rfind('=') + 1);
      const std::vector<std::string> held = option.field.words(options);
      const auto earlier =
          std::ranges::find_if(held, [&](const auto& word) { return word.starts_with(name); });
      refuseValue("it is also given as " +
                  (earlier == held.end() ? "another value" : printable(*earlier)));
    }
    if (option.field.isRepeatable) continue;
    if (&value == values.data()) first = option.field.words(options);
    if (option.field.words(options) != first) {
      refuseValue("it is also given as " + printable(values.front()));
    }
  }
}

std::string shellWord(const std::string& word) {
  const auto isPlain = [](unsigned char letter) {
    return absl::ascii_isalnum(letter) ||
           std::string_view("._-+/").find(letter) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, isPlain)) return word;
  return "'" + absl::StrReplaceAll(printable(word), {{"'", "'\\''"}}) + "'";
}

}  // namespace

bool isValueOf(const Option& option, const std::string& word) {
  Options scratch;
  return option.field.store(scratch, word) == Stored::Yes;
}

void setOption(OptionWords& words, const Option& option, const std::vector<std::string>& values) {
  Options scratch;
  store(scratch, option, values);
  words[option.flag] = option.field.words(scratch);
  if (values.empty() || words[option.flag].empty()) words.erase(option.flag);
}

Options parseOptions(const OptionWords& words) {
  Options options;
  for (const auto& [flag, values] : words) store(options, optionOf(flag), values);
  if (options.train && !options.training) options.training = v1::TrainingJob();
  if (options.generate && !options.generation) options.generation = v1::GenerationJob();
  return options;
}

OptionWords wordsOf(const Options& options) {
  OptionWords words;
  for (const Option& option : optionTable()) {
    std::vector<std::string> values = option.field.words(options);
    if (!values.empty()) words[option.flag] = std::move(values);
  }
  return words;
}

std::string asFlags(const OptionWords& words, Topic section) {
  std::vector<std::string> flags;
  for (const Option* option : savedOptions(section)) {
    if (!words.contains(option->flag)) continue;
    for (const std::string& value : words.at(option->flag)) {
      flags.push_back(option->flag);
      if (option->field.kind != ValueKind::Toggle) flags.push_back(shellWord(value));
    }
  }
  return absl::StrJoin(flags, " ");
}

}  // namespace partita
