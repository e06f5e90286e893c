#pragma once

#include <atomic>

namespace partita::runtime {

// While one lives, this process loads or saves weights. A disk may rightly keep it for long, so
// the watchdog does not take it for hung.
class [[nodiscard]] StorageWork {
 public:
  StorageWork() { ++depth(); }
  StorageWork(const StorageWork&) = delete;
  StorageWork& operator=(const StorageWork&) = delete;
  ~StorageWork() { --depth(); }

  static bool isUnderWay() { return depth() > 0; }

 private:
  static std::atomic<int>& depth() {
    static std::atomic<int> count = 0;
    return count;
  }
};

}  // namespace partita::runtime
