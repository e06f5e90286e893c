#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace partita::calibrate {

// `partita calibrate`, with the words that follow it. Throws an Error.
void runCommand(const std::vector<std::string>& words, std::ostream& out, std::ostream& notes);

}  // namespace partita::calibrate
