#pragma once

#include <functional>
#include <string>

namespace partita {

// Takes progress, and what was chosen for the user, a line at a time.
using Notes = std::function<void(const std::string&)>;

inline void ignoreNote(const std::string& /*line*/) {}

}  // namespace partita
