#pragma once

// Between options' values and their words. Words say which options were given, so front ends hand
// them to the driver, and a loaded strategy's fill their gaps.

#include "strategy/options/table.h"

namespace partita {

// Whether the option takes this value.
bool isValueOf(const Option& option, const std::string& word);

// Gives the option these values, each in its usual spelling. Refuses a bad one, and two that
// disagree, with the flag.
void setOption(OptionWords& words, const Option& option, const std::vector<std::string>& values);

// Refuses as setOption does.
Options parseOptions(const OptionWords& words);

// Checks nothing, so that parseOptions refuses a bad member as it does a bad flag.
OptionWords wordsOf(const Options& options);

// The saved options of one section, as a shell takes them: "--loss mse --freeze '*.bias'".
std::string asFlags(const OptionWords& words, Topic section);

}  // namespace partita
