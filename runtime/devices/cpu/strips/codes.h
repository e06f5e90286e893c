#pragma once

// How a vector of words becomes the factors of a sum's next steps, and how they are summed. V is a
// vector unit; see portable_kernels.cc. A word holds kSteps steps.

#include "runtime/devices/cpu/strips/prelude.h"

namespace partita::runtime::strips {

template <class Vector>
[[gnu::always_inline]] inline Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class Vector>
[[gnu::always_inline]] inline void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

// A step multiplies one float.
template <class V>
struct InFloats {
  using Arithmetic = InFloats;
  using Vector = typename V::Floats;
  using Unit = float;
  static constexpr int kValuesInStep = 1;

  static Vector addProduct(Unit left, Vector right, Vector sum) {
    return V::multiplyAdd(V::spread(left), right, sum);
  }
  static typename V::Floats asFloats(Vector sum) { return sum; }
};

// A step multiplies two 16-bit integers, which is twice as fast. The left operand is rounded to 16
// bits a row, so this is only for bf16, whose own rounding is far coarser.
template <class V>
struct InPairs {
  using Arithmetic = InPairs;
  using Vector = typename V::Ints;
  using Unit = int32_t;
  static constexpr int kValuesInStep = 2;

  static Vector addProduct(Unit left, Vector right, Vector sum) {
    return sum + V::multiplyPairs(Vector{} + left, right);
  }
  static typename V::Floats asFloats(Vector sum) {
    return __builtin_convertvector(sum, typename V::Floats);
  }
};

// What most codes have in common.
template <int kStepsInWord, NarrowFormat kNarrow = NarrowFormat::None>
struct Traits {
  static constexpr int kSteps = kStepsInWord;
  static constexpr NarrowFormat kFormat = kNarrow;
  // What a step's factors must be multiplied by to be levels. The left operand takes it instead.
  static constexpr float gainOf(int /*step*/) { return 1; }
  // Likewise for all steps. The totals take it.
  static constexpr float kGain = 1;
};

// Words that are factors already.
template <class V, class Arithmetic, NarrowFormat kNarrow = NarrowFormat::None>
struct Plain : Arithmetic, Traits<1, kNarrow> {
  static typename Arithmetic::Vector decode(typename V::Words word, int /*step*/) {
    return (typename Arithmetic::Vector)word;
  }
};

template <class V>
struct Bf16Code : InFloats<V>, Traits<2> {
  static typename V::Floats decode(typename V::Words word, int step) {
    return (typename V::Floats)(step == 0 ? word << 16 : word & 0xffff0000U);
  }
};

template <class V>
struct F16Code : InFloats<V>, Traits<2> {
  static typename V::Floats decode(typename V::Words word, int step) {
    return V::fromHalves(word, step);
  }
};

// E4M3 or E2M1. Such a code's bits, put at the low end of an f16's exponent, are a multiple of it.
template <class V, NarrowFormat kNarrow>
struct SmallFloatCode : InFloats<V>, Traits<32 / codeBits(kNarrow), kNarrow> {
  static constexpr int kBits = codeBits(kNarrow), kInHalf = 16 / kBits;
  static constexpr int kExponentBits = kBits / 2;
  static constexpr float kGain = 1 << (16 - (1 << (kExponentBits - 1)));

  static typename V::Floats decode(typename V::Words word, int step) {
    constexpr int kDown = 5 - kExponentBits;
    constexpr uint32_t kKept = 0x8000U | ((1U << (kBits - 1)) - 1) << (16 - kBits - kDown);
    const auto onTop = (typename V::Shorts)(word << (16 - kBits - step % kInHalf * kBits));
    return V::fromHalves((typename V::Words)(onTop >> kDown) & kKept * 0x10001U, step / kInHalf);
  }
};

template <class V>
struct Int8Code : InFloats<V>, Traits<4, NarrowFormat::Int8> {
  static typename V::Floats decode(typename V::Words word, int step) {
    return InPairs<V>::asFloats((typename V::Ints)(word << (24 - 8 * step)) >> 24);
  }
};

// A code stays where it is in its half of the word, which spares a shift.
template <class V>
struct Int4Code : InFloats<V>, Traits<8, NarrowFormat::Int4> {
  static constexpr float gainOf(int step) { return 1.0F / static_cast<float>(1 << step % 4 * 4); }
  static typename V::Floats decode(typename V::Words word, int step) {
    return InPairs<V>::asFloats((typename V::Ints)(word >> step / 4 * 16 & 15U << step % 4 * 4));
  }
};

// In these two, a step takes one value from each half of the word.
template <class V>
struct Int8Pairs : InPairs<V>, Traits<2, NarrowFormat::Int8> {
  static typename V::Ints decode(typename V::Words word, int step) {
    return (typename V::Ints)((typename V::Shorts)(word << (8 - 8 * step)) >> 8);
  }
};

template <class V>
struct Int4Pairs : InPairs<V>, Traits<4, NarrowFormat::Int4> {
  static typename V::Ints decode(typename V::Words word, int step) {
    return (typename V::Ints)(word >> 4 * step & 0x000f000fU);
  }
};

template <class Code>
constexpr int kValuesInWord = Code::kSteps * Code::kValuesInStep;

// The codes' sums are corrected by the zero point times the sum of the left operand.
template <class Code>
constexpr bool kHasZeros = Code::kFormat == NarrowFormat::Int4;

// A group's scale for each row of a strip, and then its zero point.
struct alignas(kLineBytes) GroupScales {
  float scales[kStripRows], zeros[kStripRows];
};

template <class V, NarrowFormat kFormat>
[[gnu::always_inline]] inline void readScales(const std::byte* scaleWords, int64_t group,
                                              GroupScales& out) {
  using Words = typename V::Words;
  constexpr uint64_t kInWord = kWordBytes / scaleBytes(kFormat);
  const auto index = static_cast<uint64_t>(group);
  const std::byte* line = scaleWords + index / kInWord * kLineBytes;
  PARTITA_UNROLLED for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
    const Words word = load<Words>(line + lane * kWordBytes) >>
                       static_cast<uint32_t>(index % kInWord * (32 / kInWord));
    if constexpr (kFormat == NarrowFormat::Int4) {
      store(out.scales + lane, V::fromHalves(word, 0));
      store(out.zeros + lane, InPairs<V>::asFloats((typename V::Ints)(word & 15U)));
    } else if constexpr (kFormat == NarrowFormat::Mxfp4) {
      const Words exponent = word & 255U;
      store(out.scales + lane, exponent << 23 | ((Words)(exponent == 0) & 0x00400000U));
    } else {
      store(out.scales + lane, word);
    }
  }
}

}  // namespace partita::runtime::strips
