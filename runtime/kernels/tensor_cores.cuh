#pragma once

// The tensor cores' product. Like cuda.cuh, this header has a twin in the tests.

#include "runtime/kernels/cuda.cuh"

namespace partita::kernels {

// Whether every GPU that this is built for has it.
constexpr bool kHasTensorCores = kOldestArchitecture >= 800;

// Two rounded numbers in a word, `low` in its lower half.
template <class T>
__device__ __forceinline__ uint32_t packPair(float low, float high) {
  uint32_t pair = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
#endif
  return pair;
}

// (bits & mask) | more. With two constants the compiler would make two instructions of it.
__device__ __forceinline__ uint32_t maskedOr(uint32_t bits, uint32_t mask, uint32_t more) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(more));
  return bits;
}

// A pair of the lower halves of two words, or of their upper halves.
__device__ __forceinline__ uint32_t pairHalves(uint32_t low, uint32_t high, bool areUpper) {
  return __byte_perm(low, high, areUpper ? 0x7632 : 0x5410);
}

// a * b + c for both halves of the words, rounded once. Subnormal numbers count.
template <class T>
__device__ __forceinline__ uint32_t multiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, bf16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
#endif
  return pair;
}

// Four 8 x 8 matrices of 16-bit elements from shared memory, by a whole warp. Lane 8 i + r gives
// the address of row r of matrix i. Word i gets the pair from (lane / 4, lane % 4 * 2) of that
// matrix, or of its transpose.
template <bool kTransposes>
__device__ __forceinline__ void loadMatrices(uint32_t (&words)[4], const void* row) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

// c[16, 8] += a[16, 16] . b[16, 8], by a whole warp. Each word is a pair along the inner dimension.
// With g = lane / 4 and t = lane % 4 * 2, a lane holds
//   a: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8)
//   b: (t, g), (t + 8, g)
//   c: (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
template <class T>
__device__ __forceinline__ void multiplyAdd(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                            uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, bf16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#endif
}

}  // namespace partita::kernels
