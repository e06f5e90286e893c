#pragma once

// How weights' gathers and gradients' sums are grouped. The planner prices what the back end does.

#include <algorithm>
#include <cstdint>

namespace partita {

// Large enough to fill a link, and small enough that most of a step has something to overlap.
constexpr int64_t kLargestBucketBytes = int64_t{25} << 20;
// Every bucket in flight keeps its buffers alive.
constexpr int kBucketsInFlight = 2;

constexpr int64_t bucketBytesFor(int64_t totalBytes) {
  constexpr int64_t kFewestBuckets = 8;
  return std::min(kLargestBucketBytes, totalBytes / kFewestBuckets);
}

// Whether a bucket that holds `bytes` takes no more. `totalBytes` travel in it and its fellows.
constexpr bool isBucketFull(int64_t bytes, int64_t totalBytes) {
  return bytes >= bucketBytesFor(totalBytes);
}

}  // namespace partita
