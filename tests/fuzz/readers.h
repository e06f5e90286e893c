#pragma once

// Partita's readers of files, each as a function of bytes.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace partita::fuzz {

struct Reader {
  std::string name;
  // May throw partita::Error, and must do nothing worse.
  std::function<void(std::string_view)> read;
  std::function<std::vector<std::string>()> samples;  // That it accepts.
};

const std::vector<Reader>& readers();

}  // namespace partita::fuzz
