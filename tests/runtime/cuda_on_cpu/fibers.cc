#include "tests/runtime/cuda_on_cpu/fibers.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "base/support/error.h"
#include "tests/runtime/cuda_on_cpu/context.h"

namespace partita::twin {
namespace {

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{256} << 10, kGuardBytes = size_t{64} << 10;

enum class State { AtShuffle, AtBarrier, Misaligned, Done };

// What every GPU with tensor cores gives a block.
constexpr int kMostSharedBytes = 99 << 10;
constexpr size_t kCopyBytes = 16;
constexpr int kNanByte = 0xff;

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Fiber {
  Context context;
  std::byte* stack = nullptr;
  State state = State::Done;
  int line = 0;
  int sourceLane = 0;
  uint64_t offered = 0, received = 0;
  bool hasAwaitedKernels = false;
  std::vector<Copy> copies;
  int openGroup = 0;
};

// Kernels take no context, so the running grid is global, as threadIdx is.
struct Grid {
  Context scheduler;
  std::array<Fiber, kMostThreads> fibers;
  void (*body)(void*) = nullptr;
  void* closure = nullptr;
  bool reverse = false;
  alignas(128) std::array<uint8_t, kMostSharedBytes> shared;
};
Grid grid;

int64_t inOrder(int64_t step, int64_t count) { return grid.reverse ? count - 1 - step : step; }

Fiber& suspend(State state, int line) {
  Fiber& fiber = grid.fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  fiber.context.switchTo(grid.scheduler);
  return fiber;
}

void runThread() {
  grid.body(grid.closure);
  suspend(State::Done, 0);
}

void restart(int thread) {
  Fiber& fiber = grid.fibers[thread];
  if (!fiber.stack) {
    void* memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) fail("no memory for a fiber's stack");
    mprotect(memory, kGuardBytes, PROT_NONE);
    fiber.stack = static_cast<std::byte*>(memory);
  }
  fiber.hasAwaitedKernels = false;
  fiber.copies.clear();
  fiber.openGroup = 0;
  // Staggered, so that the stacks' tops do not share a cache set.
  fiber.context.prepare(fiber.stack, kStackBytes - thread % 256 * size_t{192}, runThread);
}

// Runs a warp until it is done or at a barrier, and returns its first lane.
const Fiber& runWarp(int warp) {
  const int first = warp * kWarpSize;
  const std::span<Fiber> lanes(&grid.fibers[first], std::min<int>(kWarpSize, blockDim.x - first));
  while (true) {
    for (int step = 0; step < std::ssize(lanes); ++step) {
      threadIdx.x = first + inOrder(step, std::ssize(lanes));
      Fiber& fiber = grid.fibers[threadIdx.x];
      grid.scheduler.switchTo(fiber.context);
      if (fiber.state == State::Misaligned) {
        fail("block ", blockIdx.x, ", thread ", threadIdx.x, ": a vector is not aligned to ",
             fiber.offered, " bytes");
      }
    }
    for (const Fiber& lane : lanes) {
      if (lane.state != lanes[0].state || lane.line != lanes[0].line) {
        fail("block ", blockIdx.x, ", warp ", warp, ": only some lanes reach the shuffle or ",
             "barrier on line ", std::max(lane.line, lanes[0].line));
      }
    }
    if (lanes[0].state != State::AtShuffle) return lanes[0];
    if (lanes.size() != kWarpSize) fail("a shuffle in a warp of ", lanes.size(), " lanes");
    for (Fiber& lane : lanes) lane.received = lanes[lane.sourceLane].offered;
  }
}

void runBlock() {
  const int threads = static_cast<int>(blockDim.x), warps = (threads + kWarpSize - 1) / kWarpSize;
  for (int thread = 0; thread < threads; ++thread) restart(thread);
  std::array<bool, kMostThreads / kWarpSize> isDone = {};
  bool hasPassedBarrier = false;
  while (true) {
    int barrierLine = 0;
    bool someFinished = false;
    for (int step = 0; step < warps; ++step) {
      const auto warp = static_cast<int>(inOrder(step, warps));
      if (isDone[warp]) continue;
      const Fiber& lane = runWarp(warp);
      if (lane.state == State::Done) {
        isDone[warp] = someFinished = true;
      } else if (barrierLine != 0 && barrierLine != lane.line) {
        fail("block ", blockIdx.x, ": warps wait at different barriers, on lines ", barrierLine,
             " and ", lane.line);
      } else {
        barrierLine = lane.line;
      }
    }
    if (barrierLine == 0) return;
    // A warp may return before the first barrier; after it, they have fallen out of step.
    if (someFinished && hasPassedBarrier) {
      fail("block ", blockIdx.x, ": only some warps reach the barrier on line ", barrierLine);
    }
    hasPassedBarrier = true;
  }
}

}  // namespace

void runGrid(const kernels::Grid& launched, void (*body)(void*), void* closure) {
  const auto [blocks, threads, start, sharedBytes] = launched;
  if (sharedBytes > kMostSharedBytes) fail("a block cannot have ", sharedBytes, " shared bytes");
  if (blocks < 1 || blocks > std::numeric_limits<int32_t>::max() || threads < 1 ||
      threads > kMostThreads) {
    fail("a kernel cannot be launched with ", blocks, " blocks of ", threads, " threads");
  }
  const char* setting = std::getenv("PARTITA_TWIN_ORDER");
  const std::string_view order = setting ? setting : "forward";
  if (order != "forward" && order != "reverse") {
    fail("PARTITA_TWIN_ORDER is ", order, ", not forward or reverse");
  }
  grid.reverse = order == "reverse";
  grid.body = body;
  grid.closure = closure;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (int64_t step = 0; step < blocks; ++step) {
    blockIdx.x = inOrder(step, blocks);
    std::fill_n(grid.shared.begin(), sharedBytes, kNanByte);
    runBlock();
    if (start != kernels::Start::InTurn &&
        !std::ranges::all_of(std::span(grid.fibers).first(threads), &Fiber::hasAwaitedKernels)) {
      fail("block ", blockIdx.x, " starts early, and not all its threads await earlier kernels");
    }
  }
}

uint64_t exchangeInWarp(uint64_t value, int sourceLane, int line) {
  Fiber& fiber = grid.fibers[threadIdx.x];
  fiber.offered = value;
  fiber.sourceLane = sourceLane;
  return suspend(State::AtShuffle, line).received;
}

void waitForBlock(int line) { suspend(State::AtBarrier, line); }

void noteWaitForEarlierKernels() { grid.fibers[threadIdx.x].hasAwaitedKernels = true; }

uint8_t* sizedSharedMemory() { return grid.shared.data(); }

void startCopy(void* to, const void* from) {
  checkAlignment(to, kCopyBytes);
  checkAlignment(from, kCopyBytes);
  std::memset(to, kNanByte, kCopyBytes);
  Fiber& fiber = grid.fibers[threadIdx.x];
  fiber.copies.push_back({to, from, fiber.openGroup});
}

void closeCopyGroup() { ++grid.fibers[threadIdx.x].openGroup; }

void finishCopyGroupsBut(int newest) {
  Fiber& fiber = grid.fibers[threadIdx.x];
  std::erase_if(fiber.copies, [&](const Copy& copy) {
    const bool isDue = copy.group < fiber.openGroup - newest;
    if (isDue) std::memcpy(copy.to, copy.from, kCopyBytes);
    return isDue;
  });
}

void reportMisalignment(size_t alignment) {
  grid.fibers[threadIdx.x].offered = alignment;
  suspend(State::Misaligned, 0);
}

}  // namespace partita::twin
