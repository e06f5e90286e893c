// The twin is worth having only if kernels that would go wrong on a GPU go wrong on it.

#include <gmock/gmock.h>

#include <cstdlib>
#include <vector>

#include "base/support/error.h"
#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Returns what the first and the last thread wrote.
std::vector<int> endsAfter(void (*kernel)(int*), const char* order = "forward") {
  setenv("PARTITA_TWIN_ORDER", order, 1);
  alignas(16) int out[64] = {};
  launch(kernel, 1, 64, nullptr, &out[0]);
  return {out[0], out[63]};
}

template <bool kWaits>
__global__ void reverseThroughSharedMemory(int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = 0;
  blockBarrier();
  values[threadIdx.x] = static_cast<int>(threadIdx.x) + 1;
  if (kWaits) blockBarrier();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

TEST(Twin, ShowsAMissingBarrierInBothOrders) {
  for (const char* order : {"forward", "reverse"}) {
    EXPECT_EQ(endsAfter(reverseThroughSharedMemory<true>, order), (std::vector{64, 1}));
  }
  EXPECT_EQ(endsAfter(reverseThroughSharedMemory<false>, "forward"), (std::vector{0, 1}));
  EXPECT_EQ(endsAfter(reverseThroughSharedMemory<false>, "reverse"), (std::vector{64, 0}));
}

TEST(Twin, ShufflesWithinAWarp) {
  EXPECT_EQ(endsAfter([](int* out) { out[threadIdx.x] = shuffleXor<int>(threadIdx.x, 5); }),
            (std::vector{5, 58}));
  EXPECT_EQ(endsAfter([](int* out) { out[threadIdx.x] = shuffleUp<int>(threadIdx.x, 2); }),
            (std::vector{0, 61}));
  EXPECT_EQ(endsAfter([](int* out) { out[threadIdx.x] = shuffle<int>(threadIdx.x, 7); }),
            (std::vector{7, 39}));
}

TEST(Twin, DeliversACopyOnlyOnceItsGroupIsAwaited) {
  const auto copying = [](int* out) {
    alignas(16) static const int from[4] = {7, 7, 7, 7};
    alignas(16) __shared__ int older[4], newer[4];
    if (threadIdx.x != 0) return;
    copyToShared(older, from);
    closeCopyGroup();
    copyToShared(newer, from);
    closeCopyGroup();
    awaitCopyGroupsBut<1>();
    out[0] = older[0];
    out[63] = newer[0];
  };
  EXPECT_EQ(endsAfter(copying), (std::vector{7, -1}));
}

TEST(Twin, RefusesAnEarlyKernelThatDoesNotWait) {
  void (*const kernel)(unsigned) = [](unsigned waiting) {
    if (threadIdx.x < waiting) awaitEarlierKernels();
  };
  launchEarly(kernel, 1, 64, nullptr, 64U);
  EXPECT_THAT([&] { launchEarly(kernel, 1, 64, nullptr, 63U); },
              ThrowsMessage<Error>(HasSubstr("starts early")));
}

TEST(Twin, RefusesWhatWouldHangOrFault) {
  const auto running = [](void (*kernel)(int*)) { return [kernel] { endsAfter(kernel); }; };
  EXPECT_THAT(running([](int*) {
                if (threadIdx.x % 2 == 0) shuffle(1, 0);
              }),
              ThrowsMessage<Error>(HasSubstr("only some lanes")));
  EXPECT_THAT(running([](int*) {
                blockBarrier();
                if (threadIdx.x < 32) blockBarrier();
              }),
              ThrowsMessage<Error>(HasSubstr("only some warps")));
  EXPECT_THAT(running([](int* out) { loadVector<4>(out + 1); }),
              ThrowsMessage<Error>(HasSubstr("not aligned to 16")));
}

}  // namespace
}  // namespace partita::kernels
