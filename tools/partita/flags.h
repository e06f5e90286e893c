#pragma once

#include <functional>
#include <string>

#include "CLI/CLI.hpp"

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita::cli {

using Text = const std::string&;

// Options that take one value. CLI11 finds them; the messages about their values are ours.
class Flags {
 public:
  Flags(CLI::App& command, std::string group) : command_(command), group_(std::move(group)) {}

  void repeatable(Text name, Text value, Text help, const std::function<void(Text)>& take) {
    const auto takeAll = [flag = name.substr(0, name.find(',')),
                          take](const CLI::results_t& texts) {
      for (Text text : texts) {
        if (text.empty() || text.starts_with("--")) refuse(flag, " needs a value");
        try {
          take(text);
        } catch (const Error& error) {
          refuse(flag, " ", printable(text), ": ", error.what());
        }
      }
      return true;
    };
    command_.add_option(name, CLI::callback_t(takeAll), help)
        ->option_text(value)
        ->group(group_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  void once(Text name, Text value, Text help, const std::function<void(Text)>& take) {
    repeatable(name, value, help, [take, first = std::string()](Text text) mutable {
      if (!first.empty() && first != text) refuse("it is also given as ", printable(first));
      first = text;
      take(text);
    });
  }

  void toggle(Text name, Text help, const std::function<void()>& take) {
    command_.add_flag_callback(name, take, help)->group(group_)->disable_flag_override();
  }

 private:
  CLI::App& command_;
  std::string group_;
};

}  // namespace partita::cli
