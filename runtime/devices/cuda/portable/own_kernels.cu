#include "runtime/devices/cuda/portable/launching.cuh"
#include "runtime/devices/cuda/portable/own_kernels.h"

namespace partita::runtime {
namespace {

using kernels::launch;

// Blocks take the members in turn, and a thread moves kBytes at a time.
template <int kBytes>
__global__ void __launch_bounds__(kThreads)
    copyPiecesKernel(const Pieces pieces, bool packs, uint8_t* __restrict__ to,
                     const uint8_t* __restrict__ from) {
  const int64_t member = blockIdx.x % pieces.count;
  const int64_t run = pieces.run(member), arrayRun = pieces.arrayRun();
  const int64_t arrayStart = pieces.firstRow(member) * pieces.rowBytes;
  const int64_t packedStart = pieces.packedOffset(member);
  const int64_t stride = gridDim.x / pieces.count * kThreads * kBytes;
  for (int64_t at = (blockIdx.x / pieces.count * kThreads + threadIdx.x) * kBytes;
       at < pieces.outer * run; at += stride) {
    const int64_t inArray = arrayStart + at / run * arrayRun + at % run, packed = packedStart + at;
    kernels::storeVector(to + (packs ? packed : inArray),
                         kernels::loadVector<kBytes>(from + (packs ? inArray : packed)));
  }
}

__device__ __forceinline__ float activate(Activation activation, float x) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) return kernels::maximum(x, 0.0F);
  // x/2 (1 + tanh u) = x / (1 + e^-2u)
  return x / (1 + kernels::fastExp(-1.5957691216F * (x + 0.044715F * x * x * x)));
}

// Where item `index` of [batch, m, n] lies in a product's result.
__device__ __forceinline__ int64_t resultOffset(const Matmul& p, int64_t index) {
  const int64_t row = index / p.n;
  return row / p.m * p.strideOut + row % p.m * p.pitchOut + index % p.n;
}

template <class T, class Out>
__global__ void __launch_bounds__(kThreads)
    plainProductKernel(const Matmul p, const T* a, const T* b, const Out* bias, const Out* residual,
                       Out* out) {
  for (int64_t index = firstItem(); index < p.batch * p.m * p.n; index += itemStride()) {
    const int64_t j = index % p.n, i = index / p.n % p.m, entry = index / p.n / p.m;
    int64_t inA = entry * p.strideA + i * (p.transposeA ? 1 : p.pitchA);
    int64_t inB = entry * p.strideB + j * (p.transposeB ? p.pitchB : 1);
    float sum = 0;
    for (int64_t l = 0; l < p.k; ++l) {
      if constexpr (sizeof(T) == 1) {
        sum += valueOfCode(p.fp8.a, a[inA]) * valueOfCode(p.fp8.b, b[inB]);
      } else {
        sum += static_cast<float>(a[inA]) * static_cast<float>(b[inB]);
      }
      inA += p.transposeA ? p.pitchA : 1;
      inB += p.transposeB ? 1 : p.pitchB;
    }
    const int64_t at = resultOffset(p, index);
    if (p.fp8.scale) sum *= *p.fp8.scale;
    if (bias) sum += static_cast<float>(bias[j]);
    if (residual) sum += static_cast<float>(residual[at]);
    out[at] = Out(activate(p.activation, sum));
  }
}

__global__ void __launch_bounds__(kThreads) activationKernel(const Matmul p, float* out) {
  for (int64_t index = firstItem(); index < p.batch * p.m * p.n; index += itemStride()) {
    const int64_t at = resultOffset(p, index);
    out[at] = activate(p.activation, out[at]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    extremumKernel(bool isMax, int64_t members, int64_t count, const T* __restrict__ parts,
                   T* __restrict__ out) {
  for (int64_t at = firstItem(); at < count; at += itemStride()) {
    auto best = static_cast<float>(parts[at]);
    for (int64_t member = 1; member < members; ++member) {
      const auto value = static_cast<float>(parts[member * count + at]);
      best = isMax ? kernels::maximum(best, value) : kernels::minimum(best, value);
    }
    out[at] = T(best);
  }
}

// Each thread runs FNV-1a over its own items.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    fingerprintKernel(const Matmul p, const Bits* __restrict__ out, uint64_t* __restrict__ words) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int64_t index = firstItem(); index < p.batch * p.m * p.n; index += itemStride()) {
    hash = (hash ^ out[resultOffset(p, index)]) * 0x100000001b3;
  }
  words[firstItem()] = hash;
}

// Over [batch, heads, keys, width], 16 bytes at a time.
__global__ void __launch_bounds__(kThreads)
    clearKeyRowsKernel(const Attention p, const AttentionStrides strides, int64_t width,
                       uint16_t* out) {
  constexpr int kLanes = 8;
  for (int64_t index = firstItem() * kLanes; index < p.batch * p.heads * p.keys * width;
       index += itemStride() * kLanes) {
    const int64_t key = index / width % p.keys, head = index / width / p.keys;
    kernels::storeVector(out + head / p.heads * strides.batch + head % p.heads * strides.head +
                             key * strides.position + index % width,
                         kernels::Vector<uint16_t, kLanes>{});
  }
}

__global__ void readClockKernel(int64_t* nanoseconds) {
  *nanoseconds = kernels::clockNanoseconds();
}

}  // namespace

void launchReadClock(int64_t* nanoseconds, void* stream) {
  launch(readClockKernel, 1, kernels::kWarpSize, stream, nanoseconds);
}

void launchCopyPieces(const Pieces& pieces, Direction direction, std::byte* to,
                      const std::byte* from, void* stream) {
  // The widest access that divides every address and run.
  uint64_t bits =
      reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | pieces.pitch;
  for (int64_t member = 0; member < pieces.count; ++member) bits |= pieces.run(member);
  const auto width = static_cast<int64_t>(kernels::accessWidth(bits));
  const auto kernel = width == 16  ? copyPiecesKernel<16>
                      : width == 8 ? copyPiecesKernel<8>
                      : width == 4 ? copyPiecesKernel<4>
                      : width == 2 ? copyPiecesKernel<2>
                                   : copyPiecesKernel<1>;
  launch(kernel, blocksFor(pieces.largestBytes() / width) * pieces.count, kThreads, stream, pieces,
         direction == Direction::Pack, reinterpret_cast<uint8_t*>(to),
         reinterpret_cast<const uint8_t*>(from));
}

void launchPlainProduct(const Product& product, void* stream) {
  const Matmul& p = product.problem;
  const void *a = product.a, *b = product.b, *bias = product.bias, *residual = product.residual;
  void* out = product.out;
  const auto launchOne = [&](auto kernel) {
    launch(kernel, blocksFor(p.batch * p.m * p.n), kThreads, stream, p, a, b, bias, residual, out);
  };
  visitFloatType(p.type, [&](auto element) {
    using T = decltype(element);
    if (p.fp8.exist) return launchOne(plainProductKernel<uint8_t, T>);
    p.isWide ? launchOne(plainProductKernel<T, float>) : launchOne(plainProductKernel<T, T>);
  });
}

void launchActivation(const Matmul& problem, float* out, void* stream) {
  launch(activationKernel, blocksFor(problem.batch * problem.m * problem.n), kThreads, stream,
         problem, out);
}

void launchExtremum(DType type, Reduction reduction, int64_t members, int64_t count,
                    const std::byte* parts, std::byte* out, void* stream) {
  visitFloatType(type, [&](auto element) {
    launch(extremumKernel<decltype(element)>, blocksFor(count), kThreads, stream,
           reduction == Reduction::Max, members, count, static_cast<const void*>(parts),
           static_cast<void*>(out));
  });
}

void launchClearKeyRows(const Attention& problem, const AttentionStrides& strides, int64_t width,
                        void* out, void* stream) {
  launch(clearKeyRowsKernel, blocksFor(problem.batch * problem.heads * problem.keys * width),
         kThreads, stream, problem, strides, width, out);
}

void launchFingerprint(const Matmul& problem, const std::byte* out, uint64_t* words, void* stream) {
  constexpr int64_t kBlocks = kFingerprintWords / kThreads;
  const void* bits = out;
  if (byteWidth(problem.outType()) == 2) {
    launch(fingerprintKernel<uint16_t>, kBlocks, kThreads, stream, problem, bits, words);
  } else {
    launch(fingerprintKernel<uint32_t>, kBlocks, kThreads, stream, problem, bits, words);
  }
}

}  // namespace partita::runtime
