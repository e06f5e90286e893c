#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/devices/cuda/portable/narrow_products.h"
#include "runtime/devices/cuda/portable/narrow_values.cuh"
#include "runtime/kernels/expert_rules.h"
#include "runtime/kernels/few_rows.cuh"
#include "runtime/kernels/lanes.cuh"

namespace partita::runtime {
namespace {

// Each 16 rows read the weights again, and each routed row does.
constexpr int64_t kMostRows = 32, kMostRoutedTokens = 16;

// A warp takes a row at a time.
template <class T>
__global__ void __launch_bounds__(kThreads)
    widenKernel(const Widening p, const uint8_t* in, int64_t inPitch, const int64_t* picks, T* out,
                int64_t outPitch, bool isAligned) {
  using kernels::kWarpSize;
  const int64_t lane = threadIdx.x % kWarpSize;
  for (int64_t row = firstItem() / kWarpSize; row < p.rows; row += itemStride() / kWarpSize) {
    const int64_t pick = picks ? picks[row] : row;
    const uint8_t* from = in + kernels::maximum<int64_t>(pick, 0) * inPitch;
    T* to = out + row * outPitch;
    if (pick < 0 || !isAligned) {
      for (int64_t column = lane; column < p.columns; column += kWarpSize) {
        to[column] = T(pick < 0 ? 0 : p.narrow.valueAt(from, p.firstColumn + column));
      }
      continue;
    }
#pragma unroll 2
    for (int64_t column = lane * kNarrowLanes; column < p.columns;
         column += int64_t{kWarpSize} * kNarrowLanes) {
      kernels::storeLanes(to + column, eightValuesAt<T>(p.narrow, from, p.firstColumn + column),
                          p.columns - column);
    }
  }
}

template <class T>
void launchInFormat(NarrowFormat format, const kernels::FewRows& operands, void* stream) {
  using enum NarrowFormat;
  constexpr int kTiles = 2;
  const auto launch = format == Int8   ? kernels::launchFewRows<T, Int8, kTiles>
                      : format == Int4 ? kernels::launchFewRows<T, Int4, kTiles>
                      : format == Fp8  ? kernels::launchFewRows<T, Fp8, kTiles>
                                       : kernels::launchFewRows<T, Mxfp4, kTiles>;
  launch(operands, stream, {});
}

bool launchIfSuited(const Matmul& p, kernels::FewRows operands, void* stream) {
  if (!kernels::kHasTensorCores || !kernels::describeFewRows(p, operands)) return false;
  const auto launch =
      p.type == DType::BF16 ? launchInFormat<kernels::bf16> : launchInFormat<kernels::f16>;
  launch(p.narrowB.format, operands, stream);
  return true;
}

}  // namespace

void launchWidening(const Widening& problem, const void* in, int64_t inPitch, const int64_t* picks,
                    void* out, int64_t outPitch, void* stream) {
  const NarrowRows& narrow = problem.narrow;
  const bool isAligned = suitsVectors({in, out}, inPitch, outPitch * byteWidth(problem.type)) &&
                         (problem.firstColumn | narrow.group | narrow.columns) % kNarrowLanes == 0;
  visitFloatType(problem.type, [&]<class T>(T) {
    kernels::launch(widenKernel<T>, blocksFor(problem.rows * kernels::kWarpSize), kThreads, stream,
                    problem, in, inPitch, picks, out, outPitch, isAligned);
  });
}

bool launchFewNarrowRows(const Product& product, void* stream) {
  return product.problem.m <= kMostRows &&
         launchIfSuited(product.problem,
                        {product.a, product.b, product.bias, product.residual, product.out},
                        stream);
}

bool launchFewNarrowRows(const GroupedProduct& product, void* stream) {
  const GroupedMatmul& p = product.problem;
  if (p.routing.tokens > kMostRoutedTokens) return false;
  const auto table = kernels::partsOf(p.routing, product.table);
  return launchIfSuited({.type = p.type,
                         .m = p.routing.mostRows(),
                         .n = p.n,
                         .k = p.k,
                         .transposeB = p.transposeB,
                         .pitchA = p.pitchA,
                         .pitchB = p.pitchB,
                         .pitchOut = p.pitchOut,
                         .isWide = p.isWide,
                         .narrowB = p.narrowB},
                        {.a = product.a,
                         .b = product.b,
                         .residual = p.accumulates ? product.out : nullptr,
                         .out = product.out,
                         .count = table.count,
                         .expertOfRow = table.expertOfRow,
                         .expertBytes = p.expertStride},
                        stream);
}

}  // namespace partita::runtime
