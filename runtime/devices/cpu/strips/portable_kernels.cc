// The kernels for any processor, and the choice among all of them.

#include <vector>

#include "runtime/devices/cpu/strips/attend.h"
#include "runtime/devices/cpu/strips/multiply.h"

namespace partita::runtime {
namespace {

// A vector unit. The other two have the same members.
struct Portable {
  static constexpr int kLanes = 4;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  using Shorts = int16_t __attribute__((vector_size(16)));
  using Halves = uint16_t __attribute__((vector_size(16)));

  static Floats spread(float value) { return Floats{value, value, value, value}; }
  static Floats multiplyAdd(Floats a, Floats b, Floats c) { return a * b + c; }
  // Each lane's sum of two products of 16-bit integers.
  static Ints multiplyPairs(Ints a, Ints b) {
#ifdef __x86_64__
    return (Ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    const auto low = [](Ints pair) { return (Ints)((Words)pair << 16) >> 16; };
    return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
  }
  // The f16 in each word's low half, or with a `half` of 1 in its high one.
  static Floats fromHalves(Words words, int half) {
    const Words bits = words >> 16 * half, magnitude = (bits & 0x7fffU) << 13;
    const Words notFinite = (Words)((Ints)magnitude >= 0x7c00 << 13) & 0x7f800000U;
    return (Floats)((Words)((Floats)magnitude * 0x1p112F) | notFinite | (bits & 0x8000U) << 16);
  }
  // The entry that each byte names.
  static Words lookUp(ByteTable table, Words indices) {
    auto bytes = (ByteTable)indices;
    for (size_t at = 0; at < sizeof(bytes); ++at) bytes[at] = table[bytes[at]];
    return (Words)bytes;
  }
  // Four words for each four lanes, from places that are `stride` bytes apart.
  static Words loadQuads(const std::byte* first, int64_t /*stride*/) {
    return strips::load<Words>(first);
  }
  // Within each four lanes, the first or second two of `a` and `b` in turn.
  static Words zip(Words a, Words b, int half) {
    return half == 0 ? Words{a[0], b[0], a[1], b[1]} : Words{a[2], b[2], a[3], b[3]};
  }
  // Keeps integer sums in their written order. Compilers choose others, which spill registers.
  static Ints settled(Ints value) { return value; }
};

}  // namespace

std::span<const StripKernels> stripKernels() {
  static const std::vector<StripKernels> usable = [] {
    std::vector<StripKernels> kernels;
#ifdef __x86_64__
    // Every processor with these two also converts f16.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512bw")) kernels.push_back(avx512StripKernels());
      kernels.push_back(avx2StripKernels());
    }
#endif
    kernels.push_back({"portable", strips::multiply<Portable>, strips::interleave<Portable>,
                       strips::attend<Portable>});
    return kernels;
  }();
  return usable;
}

}  // namespace partita::runtime
