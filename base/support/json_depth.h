#pragma once

#include <string_view>

namespace partita {

// Refuses brackets that nest more than 64 deep, since JSON values are copied, compared and printed
// by recursion. The message starts with `where`.
void checkJsonDepth(std::string_view text, std::string_view where);

}  // namespace partita
