#include "runtime/devices/cpu/strips/prelude.h"

#ifdef __x86_64__
PARTITA_BEGIN_TARGET("avx512f,avx512bw,avx2,fma,f16c")

#include "runtime/devices/cpu/strips/attend.h"
#include "runtime/devices/cpu/strips/multiply.h"

namespace partita::runtime {
namespace {

struct Avx512 {
  static constexpr int kLanes = 16;
  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));
  using Shorts = int16_t __attribute__((vector_size(64)));
  using Halves = uint16_t __attribute__((vector_size(64)));

  static Floats spread(float value) { return _mm512_set1_ps(value); }
  static Floats multiplyAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Ints multiplyPairs(Ints a, Ints b) {
    return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
  }
  static Floats fromHalves(Words words, int half) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(words >> 16 * half)));
  }
  static Words lookUp(ByteTable table, Words indices) {
    return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)indices);
  }
  static Words loadQuads(const std::byte* first, int64_t stride) {
    __m512i quads = _mm512_castsi128_si512(strips::load<__m128i>(first));
    quads = _mm512_inserti32x4(quads, strips::load<__m128i>(first + stride), 1);
    quads = _mm512_inserti32x4(quads, strips::load<__m128i>(first + 2 * stride), 2);
    return (Words)_mm512_inserti32x4(quads, strips::load<__m128i>(first + 3 * stride), 3);
  }
  static Words zip(Words a, Words b, int half) {
    return (Words)(half == 0 ? _mm512_unpacklo_epi32((__m512i)a, (__m512i)b)
                             : _mm512_unpackhi_epi32((__m512i)a, (__m512i)b));
  }
  static Ints settled(Ints value) {
    asm volatile("" : "+v"(value));
    return value;
  }
};

}  // namespace

StripKernels avx512StripKernels() {
  return {"avx512", strips::multiply<Avx512>, strips::interleave<Avx512>, strips::attend<Avx512>};
}

}  // namespace partita::runtime

PARTITA_END_TARGET
#endif
