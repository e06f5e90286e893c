#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace partita::cli {

// `partita strategy`; takes the words after those two, and returns the exit status. Throws an
// Error.
int runStrategyCommand(const std::vector<std::string>& words, std::ostream& out,
                       std::ostream& notes);

}  // namespace partita::cli
