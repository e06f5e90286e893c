#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace partita::runtime {

// The winners of earlier runs' timings, in a file that any number of processes may add to. It only
// saves time, so a file that cannot be read or written is no error.
class TimingCache {
 public:
  using Key = std::vector<int64_t>;

  // In the user's cache folder. `machine` names all that the timings depend on beside their keys.
  explicit TimingCache(const std::string& machine);

  std::optional<uint32_t> find(const Key& key) const;
  void add(const Key& key, uint32_t winner);

 private:
  std::filesystem::path file_;  // Empty if the user has no such folder.
  std::map<Key, uint32_t> winners_;
};

}  // namespace partita::runtime
