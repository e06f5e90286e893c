#include "runtime/devices/cpu/strips/prelude.h"

#ifdef __x86_64__
PARTITA_BEGIN_TARGET("avx2,fma,f16c")

#include "runtime/devices/cpu/strips/attend.h"
#include "runtime/devices/cpu/strips/multiply.h"

namespace partita::runtime {
namespace {

struct Avx2 {
  static constexpr int kLanes = 8;
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));
  using Shorts = int16_t __attribute__((vector_size(32)));
  using Halves = uint16_t __attribute__((vector_size(32)));

  static Floats spread(float value) { return _mm256_set1_ps(value); }
  static Floats multiplyAdd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Ints multiplyPairs(Ints a, Ints b) {
    return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
  }
  static Floats fromHalves(Words words, int half) {
    const __m128i lowsFirst = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i sorted = _mm256_permute4x64_epi64(
        _mm256_shuffle_epi8((__m256i)words, _mm256_broadcastsi128_si256(lowsFirst)), 0b11011000);
    return _mm256_cvtph_ps(half == 0 ? _mm256_castsi256_si128(sorted)
                                     : _mm256_extracti128_si256(sorted, 1));
  }
  static Words lookUp(ByteTable table, Words indices) {
    return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table),
                                      (__m256i)indices);
  }
  static Words loadQuads(const std::byte* first, int64_t stride) {
    return (Words)_mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(first + stride),
                                      reinterpret_cast<const __m128i*>(first));
  }
  static Words zip(Words a, Words b, int half) {
    return (Words)(half == 0 ? _mm256_unpacklo_epi32((__m256i)a, (__m256i)b)
                             : _mm256_unpackhi_epi32((__m256i)a, (__m256i)b));
  }
  static Ints settled(Ints value) {
    asm volatile("" : "+x"(value));
    return value;
  }
};

}  // namespace

StripKernels avx2StripKernels() {
  return {"avx2", strips::multiply<Avx2>, strips::interleave<Avx2>, strips::attend<Avx2>};
}

}  // namespace partita::runtime

PARTITA_END_TARGET
#endif
