#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "base/layout/shape.h"

namespace partita::runtime {

// Runs `work` on shares of the items, with a thread for each. An item has `elements` elements.
inline void shareAmongThreads(Range items, int64_t elements,
                              const std::function<void(Range)>& work) {
  constexpr int64_t kFewestForThread = 1 << 15;
  static const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const int64_t threads = std::clamp<int64_t>(items.size() * elements / kFewestForThread, 1, cores);
  std::vector<std::future<void>> working;
  for (int64_t thread = 0; thread < threads; ++thread) {
    const Range share = sliceOf(items.size(), threads, thread);
    // A thread that cannot be had only defers its share.
    const std::launch when =
        thread == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
    working.push_back(
        std::async(when, work, Range{items.begin + share.begin, items.begin + share.end}));
  }
  for (std::future<void>& share : working) share.get();
}

}  // namespace partita::runtime
