#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

constexpr int64_t kTile = 512;
static_assert(3 * kTile * kTile <= kScratchFloats);

// Rows [row, row + rows) and columns [column, column + columns) of an operand as it is multiplied.
template <class T>
FloatMatrix operandTile(const T* data, int64_t pitch, bool isTransposed, int64_t row, int64_t rows,
                        int64_t column, int64_t columns, float* scratch) {
  if (isTransposed) {
    std::swap(row, column);
    std::swap(rows, columns);
  }
  FloatMatrix tile = asFloats(data + row * pitch + column, rows, columns, pitch, scratch);
  tile.isTransposed = isTransposed;
  return tile;
}

template <class T, class Out>
void multiplyInTiles(const Matmul& problem, const T* a, const T* b, const Out* bias,
                     const Out* residual, Out* out, float* scratch) {
  float *tileA = scratch, *tileB = tileA + kTile * kTile, *sums = tileB + kTile * kTile;
  for (int64_t i = 0; i < problem.m; i += kTile) {
    for (int64_t j = 0; j < problem.n; j += kTile) {
      const int64_t m = std::min(kTile, problem.m - i), n = std::min(kTile, problem.n - j);
      if (problem.k == 0) std::fill_n(sums, m * n, 0.0F);
      for (int64_t l = 0; l < problem.k; l += kTile) {
        const int64_t k = std::min(kTile, problem.k - l);
        gemm(m, n, k, 1, operandTile(a, problem.pitchA, problem.transposeA, i, m, l, k, tileA),
             operandTile(b, problem.pitchB, problem.transposeB, l, k, j, n, tileB), l > 0, sums, n);
      }
      for (int64_t row = 0; row < m; ++row) {
        const int64_t at = (i + row) * problem.pitchOut + j;
        finishRow(sums + row * n, n, bias ? bias + j : nullptr, residual ? residual + at : nullptr,
                  problem.activation, out + at);
      }
    }
  }
}

bool needsNoTiles(const Matmul& problem) {
  const int64_t m = problem.m, n = problem.n, k = problem.k;
  return k > 0 && suitsBlas(m, n, problem.pitchOut) &&
         (problem.transposeA ? suitsBlas(k, m, problem.pitchA) : suitsBlas(m, k, problem.pitchA)) &&
         (problem.transposeB ? suitsBlas(n, k, problem.pitchB) : suitsBlas(k, n, problem.pitchB));
}

template <class T, class Out>
void multiply(const Matmul& problem, const T* a, const T* b, const Out* bias, const Out* residual,
              Out* out, float* scratch) {
  if constexpr (std::is_same_v<T, float>) {
    if (needsNoTiles(problem)) {
      const bool addsToOut = residual == out;
      if (addsToOut) residual = nullptr;
      gemm(problem.m, problem.n, problem.k, 1, {a, problem.pitchA, problem.transposeA},
           {b, problem.pitchB, problem.transposeB}, addsToOut, out, problem.pitchOut);
      for (int64_t row = 0; row < problem.m; ++row) {
        const int64_t at = row * problem.pitchOut;
        finishRow(out + at, problem.n, bias, residual ? residual + at : nullptr, problem.activation,
                  out + at);
      }
      return;
    }
  }
  multiplyInTiles(problem, a, b, bias, residual, out, scratch);
}

// How much of one entry's result a thread takes at a time.
struct Block {
  int64_t rows, columns;
};

// The blocks that keep all threads busy, and read least of the operands.
Block blockFor(const Matmul& problem, int64_t threads) {
  // Whole tiles of sgemm's kernel, and whole cache lines.
  constexpr int64_t kRowStep = 8, kColumnStep = 16, kEntriesToEvenOut = 4;
  Block best{problem.m, problem.n};
  if (problem.batch % threads == 0 || problem.batch >= kEntriesToEvenOut * threads) return best;
  // Reading a row or a column takes as long as so many results do.
  constexpr int64_t kResultsPerRead = 16;
  const auto time = [](Block of) {
    return of.rows * of.columns + kResultsPerRead * (of.rows + of.columns);
  };
  for (int64_t across = 1; across <= threads; ++across) {
    const Block block{std::min(problem.m, roundUp(ceilDiv(problem.m, threads / across), kRowStep)),
                      std::min(problem.n, roundUp(ceilDiv(problem.n, across), kColumnStep))};
    if (time(block) < time(best)) best = block;
  }
  return best;
}

template <class T, class Out>
void multiplyAll(const Matmul& p, const T* a, const T* b, const Out* bias, const Out* residual,
                 Out* out, float* callersScratch) {
  if (p.m == 0 || p.n == 0) return;
  // With few rows, the time goes into reading b.
  constexpr int64_t kFewestCountedRows = 8;
  const int threads = threadsFor(static_cast<double>(p.batch * std::max(p.m, kFewestCountedRows)) *
                                 static_cast<double>(p.n * p.k));
  const Block block = blockFor(p, threads);
  const int64_t across = ceilDiv(p.n, block.columns), blocks = across * ceilDiv(p.m, block.rows);
  const auto multiplyBlock = [&](int64_t item, float* scratch) {
    const int64_t entry = item / blocks;
    const int64_t row = item % blocks / across * block.rows, column = item % across * block.columns;
    Matmul part = p;
    part.m = std::min(block.rows, p.m - row);
    part.n = std::min(block.columns, p.n - column);
    const int64_t at = entry * p.strideOut + row * p.pitchOut + column;
    multiply(part, a + entry * p.strideA + row * (p.transposeA ? 1 : p.pitchA),
             b + entry * p.strideB + column * (p.transposeB ? p.pitchB : 1),
             bias ? bias + column : nullptr, residual ? residual + at : nullptr, out + at, scratch);
  };
  if (threads > 1) return shareOut(threads, p.batch * blocks, multiplyBlock);
  for (int64_t entry = 0; entry < p.batch; ++entry) multiplyBlock(entry, callersScratch);
}

}  // namespace

void cpuMatmul(const Matmul& problem, const void* a, const void* b, const void* bias,
               const void* residual, void* out, float* scratch) {
  const auto multiplyAs = [&]<class T, class Out>(T, Out) {
    multiplyAll(problem, static_cast<const T*>(a), static_cast<const T*>(b),
                static_cast<const Out*>(bias), static_cast<const Out*>(residual),
                static_cast<Out*>(out), scratch);
  };
  visitFloatType(problem.type, [&](auto element) {
    problem.isWide ? multiplyAs(element, float{}) : multiplyAs(element, element);
  });
}

}  // namespace partita::runtime
