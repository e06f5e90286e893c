// A line holds a key's numbers, and then the winner.

#include "runtime/devices/cuda/portable/timing_cache.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/support/error.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

fs::path cacheFolder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value ? value : "");
  };
  if (variable("XDG_CACHE_HOME").is_absolute()) return variable("XDG_CACHE_HOME") / "partita";
  return variable("HOME").is_absolute() ? variable("HOME") / ".cache/partita" : fs::path();
}

}  // namespace

TimingCache::TimingCache(const std::string& machine) : file_(cacheFolder()) {
  if (file_.empty()) return;
  std::string name = machine;
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  file_ /= name + ".txt";
  std::ifstream lines(file_);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    Key key{std::istream_iterator<int64_t>(words), {}};
    if (key.empty()) continue;
    const auto winner = static_cast<uint32_t>(key.back());
    key.pop_back();
    winners_[key] = winner;
  }
}

std::optional<uint32_t> TimingCache::find(const Key& key) const {
  const auto found = winners_.find(key);
  return found == winners_.end() ? std::nullopt : std::optional(found->second);
}

void TimingCache::add(const Key& key, uint32_t winner) {
  winners_[key] = winner;
  if (file_.empty()) return;
  std::string line;
  for (const int64_t number : key) line += concat(number, " ");
  std::error_code ignored;
  fs::create_directories(file_.parent_path(), ignored);
  // So short a line is appended by one write.
  std::ofstream(file_, std::ios::app) << concat(line, winner, "\n");
}

}  // namespace partita::runtime
