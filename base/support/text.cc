#include "base/support/text.h"

namespace partita {
namespace {

// The bytes in the first character, or 0 if there is no valid one.
size_t utf8Length(std::string_view text) {
  const auto at = [&](size_t index) { return static_cast<unsigned char>(text[index]); };
  if (text.empty()) return 0;
  const unsigned lead = at(0);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  // The second byte rules out overlong forms, surrogates and what lies past U+10FFFF.
  if (at(1) < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return 0;
  if (at(1) > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return 0;
  for (size_t index = 2; index < length; ++index) {
    if ((at(index) & 0xc0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

bool isUtf8(std::string_view text) {
  while (const size_t length = utf8Length(text)) text.remove_prefix(length);
  return text.empty();
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t length = utf8Length(text);
    const bool isPlain = length > 0 && lead >= 0x20 && lead != 0x7f &&
                         (lead != 0xc2 || static_cast<unsigned char>(text[1]) >= 0xa0);
    if (isPlain) {
      shown += text.substr(0, length);
    } else {
      shown += {'\\', 'x', kDigits[lead >> 4], kDigits[lead & 15]};
    }
    text.remove_prefix(isPlain ? length : 1);
  }
  return shown;
}

}  // namespace partita
