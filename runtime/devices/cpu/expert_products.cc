// Threads take whole experts, or slices of their columns. With some hundred rows an expert, that is
// a fifth faster than sharing each product among them.

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/cpu_experts.h"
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

  // For weights that are stored [n, k]. Four columns at once keep the adders busy; at the end, the
  // last is repeated.
  void dotColumns() const {
    for (int64_t first = 0; first < part.n; first += 4) {
      const int64_t count = std::min<int64_t>(4, part.n - first);
      const auto column = [&](int64_t i) {
        return b + (first + std::min(i, count - 1)) * p.pitchB;
      };
      const T *b0 = column(0), *b1 = column(1), *b2 = column(2), *b3 = column(3);
      for (int64_t row = 0; row < part.m; ++row) {
        const T* x = a + row * p.pitchA;
        float s0 = 0, s1 = 0, s2 = 0, s3 = 0;
#pragma omp simd reduction(+ : s0, s1, s2, s3)
        for (int64_t l = 0; l < part.k; ++l) {
          const auto factor = static_cast<float>(x[l]);
          s0 += factor * static_cast<float>(b0[l]);
          s1 += factor * static_cast<float>(b1[l]);
          s2 += factor * static_cast<float>(b2[l]);
          s3 += factor * static_cast<float>(b3[l]);
        }
        const float sums[] = {s0, s1, s2, s3};
        for (int64_t i = 0; i < count; ++i) store(row, first + i, sums[i]);
      }
    }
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

template <class T, class Out>
void multiply(const GroupedMatmul& p, const ExpertProduct& part, const T* a, const T* b, Out* out,
              float* scratch) {
  if (!kernels::givesWeights(p) && part.m <= kMostStreamedRows) {
    const Streamer<T, Out> streamer{p, part, a, b, out};
    return p.transposeB ? streamer.dotColumns() : streamer.addScaledRows();
  }
  const Matmul product{.type = p.type,
                       .m = part.m,
                       .n = part.n,
                       .k = part.k,
                       .transposeA = kernels::givesWeights(p),
                       .transposeB = kernels::transposesB(p),
                       .pitchA = p.pitchA,
                       .pitchB = p.pitchB,
                       .pitchOut = p.pitchOut,
                       .isWide = p.isWide};
  cpuMatmul(product, a, b, nullptr, p.accumulates ? out : nullptr, out, scratch);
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
