#include "base/support/json_depth.h"

#include <algorithm>

#include "base/support/error.h"

namespace partita {

void checkJsonDepth(std::string_view text, std::string_view where) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool isQuoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"') {
      isQuoted = !isQuoted;
    } else if (isQuoted) {
      at += character == '\\' ? 1 : 0;
    } else if (character == ']' || character == '}') {
      depth = std::max(depth - 1, 0);
    } else if ((character == '[' || character == '{') && ++depth > kDeepest) {
      refuse(where, ": is nested too deeply; the limit is ", kDeepest, " brackets");
    }
  }
}

}  // namespace partita
