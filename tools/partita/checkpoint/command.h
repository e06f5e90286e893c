#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace partita::checkpoint {

// `partita checkpoint`, with the words that follow it. Throws an Error.
void runCommand(const std::vector<std::string>& words, std::ostream& out);

}  // namespace partita::checkpoint
