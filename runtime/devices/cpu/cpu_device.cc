#include "runtime/devices/cpu/cpu_device.h"

#include <sys/mman.h>

#include <chrono>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/strip_products.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {

CpuDevice::CpuDevice(const Ranks& ranks, const Manifest& manifest, int64_t largestMessageBytes)
    : transport_(ranks, manifest, largestMessageBytes), threads_(threadsOfRank(ranks)) {}

void CpuDevice::Unmap::operator()(void* start) const { munmap(start, bytes); }

// Pages are zeroed when first touched, so what a rank never uses costs nothing.
std::byte* CpuDevice::allocate(int64_t bytes) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("cannot allocate ", bytes, " bytes of memory; compile with smaller dimensions");
  }
  // Large pages spare products and strided kernels most misses of the TLB. It is only advice.
  madvise(start, size, MADV_HUGEPAGE);
  mappings_.emplace_back(start, Unmap{size});
  heldBytes_ += bytes;
  return static_cast<std::byte*>(start);
}

float* CpuDevice::scratch() {
  if (!scratch_) scratch_ = reinterpret_cast<float*>(allocate(kScratchFloats * sizeof(float)));
  return scratch_;
}

void CpuDevice::upload(std::byte* to, const void* from, int64_t bytes) {
  const ThreadLimit share(threads_);
  packed_.restore(to, bytes);
  copy(to, static_cast<const std::byte*>(from), bytes);
}

void CpuDevice::download(void* to, const std::byte* from, int64_t bytes) {
  const ThreadLimit share(threads_);
  packed_.restore(from, bytes);
  copy(static_cast<std::byte*>(to), from, bytes);
}

double CpuDevice::run(int variant, const std::function<void()>& queueStep) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point begin = Clock::now();
  CpuDevice::start(variant, queueStep);
  return std::chrono::duration<double, std::milli>(Clock::now() - begin).count();
}

void CpuDevice::start(int /*variant*/, const std::function<void()>& queueStep) {
  const ThreadLimit share(threads_);
  queueStep();
}

void CpuDevice::readClock(int64_t* nanoseconds) {
  *nanoseconds =
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int64_t CpuDevice::queueDownload(const std::byte* from, int64_t bytes) {
  downloads_[nextTicket_].assign(from, from + bytes);
  return nextTicket_++;
}

void CpuDevice::awaitDownload(int64_t ticket, void* to) {
  std::ranges::copy(downloads_.at(ticket), static_cast<std::byte*>(to));
  downloads_.erase(ticket);
}

void CpuDevice::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  // The library copies about four floats in the time that a kernel loads one.
  constexpr int64_t kPiece = 4096, kCostOfPiece = kPiece / 16;
  kernels::inParallel(ceilDiv(bytes, kPiece), kCostOfPiece, [=](int64_t begin, int64_t end) {
    std::copy(from + begin * kPiece, from + std::min(end * kPiece, bytes), to + begin * kPiece);
  });
}

void CpuDevice::copyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                           const std::byte* from) {
  const int64_t arrayRun = pieces.arrayRun();
  for (int64_t member = 0; member < pieces.count; ++member) {
    const int64_t run = pieces.run(member);
    int64_t inArray = pieces.firstRow(member) * pieces.rowBytes;
    int64_t packed = pieces.packedOffset(member);
    for (int64_t outer = 0; outer < pieces.outer; ++outer, inArray += arrayRun, packed += run) {
      const bool packs = direction == Direction::Pack;
      std::copy_n(from + (packs ? inArray : packed), run, to + (packs ? packed : inArray));
    }
  }
}

void CpuDevice::matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
                       const void* residual, void* out) {
  // Strips leave it untouched, but then it counts for their threads' buffers, as in the plan.
  float* const work = scratch();
  if (!suitsStrips(problem)) {
    packed_.restoreFor(problem, b, problem.batch);
    return cpuMatmul(problem, a, b, bias, residual, out, work);
  }
  const int64_t stride = problem.strideB * unitOfB(problem);
  std::vector<FinishedProduct> entries;
  entries.reserve(problem.batch);
  for (int64_t entry = 0; entry < problem.batch; ++entry) {
    const StoredRows weights =
        packed_.rowsOf(problem, static_cast<const std::byte*>(b) + entry * stride);
    entries.push_back(entryOf(problem, entry, a, weights, bias, residual, out));
  }
  multiplyStrips(entries);
}

bool CpuDevice::attention(const Attention& problem, const void* query, const void* key,
                          const void* value, const void* bias, void* out) {
  cpuAttention(problem, query, key, value, bias, out);
  return true;
}

bool CpuDevice::attentionBackward(const Attention& problem, const AttentionGradientStrides& strides,
                                  const AttentionBackwardOperands& operands) {
  cpuAttentionBackward(problem, strides, operands);
  return true;
}

void CpuDevice::scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                           float* out) {
  const int64_t width = problem.width, count = problem.batch * problem.rows;
  const int64_t lookups = problem.batch * problem.lookups;
  visitFloatType(problem.type, [&]<class T>(T) {
    // A thread owns a range of the rows, so each row takes its updates in their order.
    const auto addToRows = [&](int64_t begin, int64_t end) {
      if (!problem.accumulates) std::fill(out + begin * width, out + end * width, 0.0F);
      for (int64_t entry = begin / problem.rows; entry * problem.rows < end; ++entry) {
        for (int64_t at = entry * problem.lookups; at < (entry + 1) * problem.lookups; ++at) {
          const int64_t row = entry * problem.rows + rows[at];
          if (rows[at] < 0 || row < begin || row >= end) continue;
          addRow(out + row * width, width, static_cast<const T*>(updates) + at * width);
        }
      }
    };
    if (count > 0) kernels::inParallel(count, width * (1 + 2 * lookups / count), addToRows);
  });
}

}  // namespace partita::runtime
