// One thread's product of floats.

#include <dnnl.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/panels.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

// Unless a product is large, sgemm reads its operands where they lie. If a step along k is then a
// long stride, above all a power of two, the lines evict each other and it runs at half its speed.
// So it is given compact copies of panels, which have at most these sizes and kPanelDepth.
constexpr int64_t kPanelRows = 1024, kPanelColumns = 256;

bool hasLongStride(FloatMatrix matrix) {
  constexpr int64_t kShortest = 256;
  const bool isPanel = matrix.pitch == pitchOfPanel(matrix.pitch) && matrix.pitch < kPanelRows;
  return matrix.pitch >= kShortest && !isPanel;
}

struct alignas(kLineFloats * sizeof(float)) Panels {
  float a[kPanelDepth * pitchOfPanel(kPanelRows)];
  float b[kPanelDepth * pitchOfPanel(kPanelColumns)];
};

FloatMatrix copyToPanel(FloatMatrix from, int64_t depth, int64_t width, float* panel) {
  const int64_t pitch = pitchOfPanel(width);
  for (int64_t step = 0; step < depth; ++step)
    std::copy_n(from.data + step * from.pitch, width, panel + step * pitch);
  return {panel, pitch, from.isTransposed};
}

// From a row and column of the matrix as it is multiplied.
FloatMatrix partOf(FloatMatrix matrix, int64_t row, int64_t column) {
  matrix.data += matrix.isTransposed ? column * matrix.pitch + row : row * matrix.pitch + column;
  return matrix;
}

void sgemm(int64_t m, int64_t n, int64_t k, float scale, FloatMatrix a, FloatMatrix b,
           bool accumulate, float* out, int64_t pitchOut) {
  const auto order = [](FloatMatrix of) { return of.isTransposed ? 'T' : 'N'; };
  const dnnl_status_t status = dnnl_sgemm(order(a), order(b), m, n, k, scale, a.data, a.pitch,
                                          b.data, b.pitch, accumulate ? 1 : 0, out, pitchOut);
  if (status == dnnl_success) return;
  // No exception may leave a thread of the pool, and no wrong result the step.
  std::fputs(status == dnnl_out_of_memory ? "error: no memory is left for a matrix product\n"
                                          : "error: oneDNN refused a matrix product\n",
             stderr);
  std::abort();
}

}  // namespace

void gemm(int64_t m, int64_t n, int64_t k, float scale, FloatMatrix a, FloatMatrix b,
          bool accumulate, float* out, int64_t pitchOut) {
  if (m == 0 || n == 0) return;
  if (k == 0) {
    for (int64_t row = 0; row < m && !accumulate; ++row) std::fill_n(out + row * pitchOut, n, 0.0F);
    return;
  }
  const ThreadLimit alone(1);
  // A copy pays only if it is read several times.
  constexpr int64_t kFewestReaders = 8;
  const bool copiesA = a.isTransposed && hasLongStride(a) && n >= 4 * kFewestReaders;
  const bool copiesB = !b.isTransposed && hasLongStride(b) && m >= kFewestReaders;
  if ((!copiesA && !copiesB) || std::min(m, n) > kPanelRows)
    return sgemm(m, n, k, scale, a, b, accumulate, out, pitchOut);

  thread_local const auto panels = std::make_unique_for_overwrite<Panels>();
  const int64_t depthOfPanel = ceilDiv(k, ceilDiv(k, kPanelDepth));
  const int64_t columnsOfPanel = copiesB || b.isTransposed ? kPanelColumns : n;
  for (int64_t i = 0; i < m; i += kPanelRows) {
    for (int64_t l = 0; l < k; l += depthOfPanel) {
      const int64_t rows = std::min(kPanelRows, m - i), depth = std::min(depthOfPanel, k - l);
      FloatMatrix left = partOf(a, i, l);
      if (copiesA) left = copyToPanel(left, depth, rows, panels->a);
      for (int64_t j = 0; j < n; j += columnsOfPanel) {
        const int64_t columns = std::min(columnsOfPanel, n - j);
        FloatMatrix right = partOf(b, l, j);
        if (copiesB) right = copyToPanel(right, depth, columns, panels->b);
        sgemm(rows, columns, depth, scale, left, right, accumulate || l > 0, out + i * pitchOut + j,
              pitchOut);
      }
    }
  }
}

}  // namespace partita::runtime
