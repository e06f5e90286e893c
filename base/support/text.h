#pragma once

#include <string>
#include <string_view>

namespace partita {

// A name from a model or a file, with control characters escaped so that a terminal shows them.
std::string printable(std::string_view text);

bool isUtf8(std::string_view text);

}  // namespace partita
