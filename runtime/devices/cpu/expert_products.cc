// Threads take whole experts, or slices of their columns. With some hundred rows an expert, that is
// a fifth faster than sharing each product among them.

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_experts.h"
#include "runtime/devices/cpu/strip_products.h"
#include "runtime/devices/cpu/threads.h"
#include "runtime/kernels/expert_rules.h"

namespace partita::runtime {
namespace {

using kernels::ExpertProduct;

// Up to here, reading the weights as they lie beats BLAS, which first copies them.
constexpr int64_t kMostStreamedRows = 4;

template <class T, class Out>
struct Streamer {
  const GroupedMatmul& p;
  const ExpertProduct& part;
  const T *a, *b;
  Out* out;

  void store(int64_t row, int64_t column, float sum) const {
    Out& result = out[row * p.pitchOut + column];
    result = Out(p.accumulates ? static_cast<float>(result) + sum : sum);
  }

  // For weights that are stored [k, n].
  void addScaledRows() const {
    constexpr int64_t kColumns = 2048;
    for (int64_t first = 0; first < part.n; first += kColumns) {
      const int64_t count = std::min(kColumns, part.n - first);
      float sums[kMostStreamedRows][kColumns];
      for (int64_t row = 0; row < part.m; ++row) std::fill_n(sums[row], count, 0.0F);
      for (int64_t l = 0; l < part.k; ++l) {
        const T* y = b + l * p.pitchB + first;
        for (int64_t row = 0; row < part.m; ++row) {
          const auto factor = static_cast<float>(a[row * p.pitchA + l]);
          for (int64_t i = 0; i < count; ++i) sums[row][i] += factor * static_cast<float>(y[i]);
        }
      }
      for (int64_t row = 0; row < part.m; ++row) {
        for (int64_t i = 0; i < count; ++i) store(row, first + i, sums[row][i]);
      }
    }
  }
};

Matmul matmulOf(const GroupedMatmul& p, const ExpertProduct& part) {
  return {.type = p.type,
          .m = part.m,
          .n = part.n,
          .k = part.k,
          .transposeA = kernels::givesWeights(p),
          .transposeB = kernels::transposesB(p),
          .pitchA = p.pitchA,
          .pitchB = p.pitchB,
          .pitchOut = p.pitchOut,
          .strideB = p.expertStride,
          .isWide = p.isWide,
          .narrowB = p.narrowB,
          .mayPackB = p.mayPackB};
}

void multiplyInStrips(const GroupedMatmul& p, const int32_t* table, const void* a, const void* b,
                      void* out, PackedWeights& packed) {
  std::vector<FinishedProduct> products;
  for (int64_t expert = 0; expert < p.routing.experts; ++expert) {
    const ExpertProduct part = kernels::productOfExpert(p, table + p.routing.firstRows(), expert);
    if (part.m == 0) continue;
    const Matmul problem = matmulOf(p, part);
    const auto* weights = static_cast<const std::byte*>(b) + part.b * unitOfB(problem);
    std::byte* rows = static_cast<std::byte*>(out) + part.out * byteWidth(p.outType());
    products.push_back(
        entryOf(problem, 0, static_cast<const std::byte*>(a) + part.a * byteWidth(p.type),
                packed.rowsOf(problem, weights), nullptr, p.accumulates ? rows : nullptr, rows));
  }
  multiplyStrips(products);
}

template <class T, class Out>
void multiply(const GroupedMatmul& p, const ExpertProduct& part, const T* a, const T* b, Out* out,
              float* scratch) {
  if (!kernels::givesWeights(p) && !p.transposeB && part.m <= kMostStreamedRows)
    return Streamer<T, Out>{p, part, a, b, out}.addScaledRows();
  cpuMatmul(matmulOf(p, part), a, b, nullptr, p.accumulates ? out : nullptr, out, scratch);
}

// Largest first, and small enough that the threads end together.
std::vector<ExpertProduct> partsFor(const GroupedMatmul& p, const int32_t* table, int threads) {
  constexpr int64_t kPartsOfThread = 4, kColumnStep = 64;
  const int32_t* firstRows = table + p.routing.firstRows();
  const int64_t count = std::max(table[0], 1);
  std::vector<ExpertProduct> parts;
  for (int64_t expert = 0; expert < p.routing.experts; ++expert) {
    const ExpertProduct whole = kernels::productOfExpert(p, firstRows, expert);
    if (whole.m == 0 || (whole.k == 0 && p.accumulates)) continue;
    const int64_t rows = std::max(firstRows[expert + 1] - firstRows[expert], 1);
    const int64_t slices = threads == 1 ? 1 : ceilDiv(rows * threads * kPartsOfThread, count);
    const int64_t width = roundUp(ceilDiv(p.n, slices), kColumnStep);
    for (int64_t first = 0; first < p.n; first += width) {
      parts.push_back(kernels::columnsOf(p, whole, first, width));
    }
  }
  std::ranges::sort(parts, std::greater{},
                    [](const ExpertProduct& part) { return part.m * part.n * part.k; });
  return parts;
}

}  // namespace

void CpuExperts::matmul(const GroupedMatmul& p, const int32_t* table, const void* a, const void* b,
                        void* out) {
  const Matmul ofExpert = matmulOf(p, {.n = p.n, .k = p.k});
  if (suitsStrips(ofExpert)) return multiplyInStrips(p, table, a, b, out, packed_);
  if (!kernels::givesWeights(p)) packed_.restoreFor(ofExpert, b, p.routing.experts);
  const int threads = threadsFor(static_cast<double>(table[0]) * static_cast<double>(p.n * p.k));
  const std::vector<ExpertProduct> parts = partsFor(p, table, threads);
  const auto multiplyAll = [&]<class T, class Out>(T, Out) {
    shareOut(threads, std::ssize(parts), [&](int64_t at, float* scratch) {
      const ExpertProduct& part = parts[at];
      multiply(p, part, static_cast<const T*>(a) + part.a, static_cast<const T*>(b) + part.b,
               static_cast<Out*>(out) + part.out, scratch);
    });
  };
  visitFloatType(p.type, [&](auto element) {
    p.isWide ? multiplyAll(element, float{}) : multiplyAll(element, element);
  });
}

}  // namespace partita::runtime
