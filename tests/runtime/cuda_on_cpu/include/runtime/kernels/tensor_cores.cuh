#pragma once

// The twin of runtime/kernels/tensor_cores.cuh. Lanes hold what the PTX manual gives them
// for mma.m16n8k16.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

constexpr bool kHasTensorCores = true;

template <class T>
uint32_t packPair(float low, float high) {
  return T(low).bits | uint32_t{T(high).bits} << 16;
}

inline uint32_t maskedOr(uint32_t bits, uint32_t mask, uint32_t more) {
  return (bits & mask) | more;
}

inline uint32_t pairHalves(uint32_t low, uint32_t high, bool areUpper) {
  return areUpper ? low >> 16 | (high & 0xffff0000U) : (low & 0xffffU) | high << 16;
}

template <class T>
uint32_t multiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) {
    const auto of = [&](uint32_t pair) {
      return static_cast<float>(std::bit_cast<T>(static_cast<uint16_t>(pair >> shift)));
    };
    return of(a) * of(b) + of(c);
  };
  return packPair<T>(half(0), half(16));
}

template <bool kTransposes>
void loadMatrices(uint32_t (&words)[4], const void* row, int line = __builtin_LINE()) {
  static Vector<uint16_t, 8> matrices[4][8];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize, g = lane / 4, t = lane % 4 * 2;
  matrices[lane / 8][lane % 8] = loadVector<8>(static_cast<const uint16_t*>(row));
  shuffle(0, 0, line);
  for (int i = 0; i < 4; ++i) {
    const auto at = [&](int column) -> uint32_t {
      return kTransposes ? matrices[i][column][g] : matrices[i][g][column];
    };
    words[i] = at(t) | at(t + 1) << 16;
  }
  shuffle(0, 0, line);
}

template <class T>
void multiplyAdd(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                 int line = __builtin_LINE()) {
  // A warp runs alone until it ends or reaches a barrier.
  static float left[16][16], rightTransposed[8][16];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize, g = lane / 4, t = lane % 4 * 2;
  const auto unpack = [](uint32_t pair, float* to) {
    to[0] = static_cast<float>(std::bit_cast<T>(static_cast<uint16_t>(pair)));
    to[1] = static_cast<float>(std::bit_cast<T>(static_cast<uint16_t>(pair >> 16)));
  };
  for (int i = 0; i < 4; ++i) unpack(a[i], &left[g + i % 2 * 8][t + i / 2 * 8]);
  unpack(b0, &rightTransposed[g][t]);
  unpack(b1, &rightTransposed[g][t + 8]);
  shuffle(0, 0, line);
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) c[i] += left[g + i / 2 * 8][k] * rightTransposed[t + i % 2][k];
  }
  shuffle(0, 0, line);
}

}  // namespace partita::kernels
