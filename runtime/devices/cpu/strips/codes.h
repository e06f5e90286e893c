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

  static Vector spread(Unit unit) { return V::spread(unit); }
  static Vector addProduct(Vector left, Vector right, Vector sum) {
    return V::multiplyAdd(left, right, sum);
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

  static Vector spread(Unit unit) { return Vector{} + unit; }
  static Vector addProduct(Vector left, Vector right, Vector sum) {
    return V::settled(sum + V::multiplyPairs(left, right));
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

// A code's bits, put at the low end of a float's exponent, are its level times 2^-120. The left
// operand makes up half of that, so that neither it nor a product leaves the range.
template <class V>
struct Fp8Code : InFloats<V>, Traits<4, NarrowFormat::Fp8> {
  static constexpr float kGain = 0x1p60F;
  static constexpr float gainOf(int /*step*/) { return 0x1p60F; }
  static typename V::Floats decode(typename V::Words word, int step) {
    const auto onTop = (typename V::Shorts)(word << (8 - step % 2 * 8));
    const auto both = (typename V::Words)(onTop >> 4);
    return (typename V::Floats)((step < 2 ? both << 16 : both) & 0x87f00000U);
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
    if (step == 3) return (typename V::Ints)((typename V::Halves)word >> 12);
    return (typename V::Ints)(word >> 4 * step & 0x000f000fU);
  }
};

// Twice an E2M1 level is an integer. So a word is two words of int8: its even and its odd codes.
template <class V, class Int8>
struct Mxfp4Code : Int8::Arithmetic, Traits<2 * Int8::kSteps, NarrowFormat::Mxfp4> {
  static constexpr float kGain = 0.5F;
  static auto decode(typename V::Words word, int step) {
    constexpr ByteTable kDoubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return Int8::decode(V::lookUp(kDoubled, word >> step % 2 * 4 & 0x0f0f0f0fU), step / 2);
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

// `place` says which of a word's scales.
template <class V, NarrowFormat kFormat>
[[gnu::always_inline]] inline void readScales(const std::byte* line, int place, GroupScales& out) {
  using Words = typename V::Words;
  PARTITA_UNROLLED for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
    const auto whole = load<Words>(line + lane * kWordBytes);
    const Words word = whole >> static_cast<uint32_t>(scaleBytes(kFormat) * 8 * place);
    if constexpr (kFormat == NarrowFormat::Int4) {
      store(out.scales + lane, V::fromHalves(whole, place));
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
