#pragma once

// What a recurrent layer does between its products, on either target. ir/ops/recurrent.cc has the
// formulas.
//
// A pass takes steps + 1 turns. Each but the first multiplies `operand` by the weights, and then
// calls `finish`. A hidden unit needs only its own products, so units may be finished in any order.

#include "base/layout/dtype.h"
#include "base/program/cells.h"
#include "runtime/kernels/activations.h"
#include "runtime/kernels/transcendentals.h"

namespace partita::kernels {

struct Recurrence {
  DType type = DType::F32;  // Of the arrays that are not floats.
  int64_t batch = 1, steps = 1, hidden = 1;
  bool isReversed = false;
  bool isBatchMajor = false;  // Rows lie as [batch, steps], not as [steps, batch].

  // `taken` counts the steps that the forward pass takes before this one.
  PARTITA_INLINE int64_t rowOf(int64_t sequence, int64_t taken) const {
    const int64_t step = isReversed ? steps - 1 - taken : taken;
    return isBatchMajor ? sequence * steps + step : step * batch + sequence;
  }
};

// All are dense. The weights are [gates * hidden, hidden].
template <class T>
struct RecurrentArrays {
  const T *projections, *weights;
  const float *initial, *bias;  // The bias may be null.
  T* out;
  T* previous;  // These three are null unless the layer is trained.
  float *gates, *kept;
};

template <class T>
struct RecurrentGradientArrays {
  const float* gates;
  const T *weights, *ofOut;
  const float* kept;
  const T* previous;
  T* ofProjections;
  float* ofInitial;
  T* ofProducts;  // Only a GRU has it.
};

// A row for each sequence.
template <class T>
struct SequenceRows {
  const T* first;
  int64_t pitch;

  static SequenceRows at(const Recurrence& p, const T* all, int64_t taken, int64_t width) {
    return {all + p.rowOf(0, taken) * width, (p.isBatchMajor ? p.steps : 1) * width};
  }
};

// The hidden units from `begin` up to `end`.
struct Units {
  int64_t begin, end;

  template <class Work>
  PARTITA_INLINE void each(const Work& work) const {
#if defined(__clang__) && !defined(__CUDACC__)
    // Under `omp simd`, clang still checks for overlap, and takes an LSTM's gates for one.
#pragma clang loop vectorize(assume_safety)
#elif !defined(__CUDACC__)
#pragma omp simd
#endif
    for (int64_t unit = begin; unit < end; ++unit) work(unit);
  }
};

// A loop vectorises only if its body is inlined.
#ifdef __CUDACC__
#define PARTITA_LOOP_BODY
#else
#define PARTITA_LOOP_BODY __attribute__((always_inline))
#endif

// One unit's gates lie `size` apart.
template <class T, class... Floats>
PARTITA_INLINE void storeGates(T* to, int64_t size, float first, Floats... rest) {
  *to = T(first);
  if constexpr (sizeof...(rest) > 0) storeGates(to + size, size, rest...);
}

template <Cell kCell, class T>
struct ForwardTurns {
  static constexpr Cell kKind = kCell;
  static constexpr int64_t kGates = gatesOf(kCell), kStates = statesOf(kCell);
  // The widths of a product's result and of its operand, in vectors of the hidden size.
  static constexpr int64_t kProducts = kGates, kDepth = 1;
  static constexpr bool kTransposesWeights = true;

  Recurrence problem;
  RecurrentArrays<T> arrays;
  float* scratch;

  PARTITA_INLINE float* productsOf(int64_t sequence) const {
    return scratch + sequence * kGates * problem.hidden;
  }

  SequenceRows<T> operand(int64_t turn) const {
    if (turn == 1) return {firstOperand(), problem.hidden};
    return SequenceRows<T>::at(problem, arrays.out, turn - 2, kStates * problem.hidden);
  }

  PARTITA_INLINE void finish(int64_t turn, int64_t sequence, Units units) const {
    if (turn == 0) {
      start(sequence, units);
    } else if (arrays.gates) {
      advance<true>(problem.rowOf(sequence, turn - 1), sequence, units);
    } else {
      advance<false>(problem.rowOf(sequence, turn - 1), sequence, units);
    }
  }

 private:
  PARTITA_INLINE float* stateOf(int64_t sequence) const {
    return productsOf(problem.batch) + sequence * kStates * problem.hidden;
  }
  PARTITA_INLINE T* firstOperand() const { return reinterpret_cast<T*>(stateOf(problem.batch)); }

  PARTITA_INLINE void start(int64_t sequence, Units units) const {
    const int64_t size = problem.hidden;
    const float* initial = arrays.initial + sequence * kStates * size;
    float* state = stateOf(sequence);
    T* output = firstOperand() + sequence * size;
    units.each([=](int64_t unit) PARTITA_LOOP_BODY {
      output[unit] = T(state[unit] = initial[unit]);
      if constexpr (kCell == Cell::Lstm) state[size + unit] = initial[size + unit];
    });
  }

  template <bool kSaves>
  PARTITA_INLINE void advance(int64_t row, int64_t sequence, Units units) const {
    const int64_t size = problem.hidden;
    const RecurrentArrays<T> all = arrays;
    float *products = productsOf(sequence), *state = stateOf(sequence);
    for (int64_t first = 0; kCell == Cell::Gru && all.bias && first < kGates * size;
         first += size) {
      units.each([=](int64_t unit)
                     PARTITA_LOOP_BODY { products[first + unit] += all.bias[first + unit]; });
    }
    units.each([=](int64_t unit) PARTITA_LOOP_BODY {
      advanceUnit<kSaves>(all, size, row, unit, products + unit, state + unit);
    });
  }

  // `products` and `state` start at the unit.
  template <bool kSaves>
  static PARTITA_INLINE void advanceUnit(const RecurrentArrays<T>& all, int64_t size, int64_t row,
                                         int64_t unit, const float* products, float* state) {
    const int64_t inGates = row * kGates * size + unit;
    const T* x = all.projections + inGates;
    T* out = all.out + row * kStates * size + unit;
    const float last = state[0], first = static_cast<float>(x[0]) + products[0];
    if constexpr (kCell == Cell::Lstm) {
      const float input = sigmoid(first);
      const float forget = sigmoid(static_cast<float>(x[size]) + products[size]);
      const float fresh = fastTanh(static_cast<float>(x[2 * size]) + products[2 * size]);
      const float shown = sigmoid(static_cast<float>(x[3 * size]) + products[3 * size]);
      const float kept = state[size], memory = forget * kept + input * fresh;
      out[size] = T(state[size] = memory);
      out[0] = T(state[0] = shown * fastTanh(memory));
      if constexpr (kSaves) {
        storeGates(all.gates + inGates, size, input, forget, fresh, shown);
        all.kept[row * size + unit] = kept;
      }
    } else if constexpr (kCell == Cell::Gru) {
      const float reset = sigmoid(first);
      const float update = sigmoid(static_cast<float>(x[size]) + products[size]);
      const float kept = products[2 * size];
      const float fresh = fastTanh(static_cast<float>(x[2 * size]) + reset * kept);
      out[0] = T(state[0] = fresh + update * (last - fresh));
      if constexpr (kSaves) {
        storeGates(all.gates + inGates, size, reset, update, fresh);
        all.kept[row * size + unit] = kept;
      }
    } else {
      const float output = kCell == Cell::Tanh ? fastTanh(first) : maximum(first, 0.0F);
      out[0] = T(state[0] = output);
      if constexpr (kSaves) all.gates[inGates] = output;
    }
    if constexpr (kSaves) all.previous[row * size + unit] = T(last);
  }
};

// Its state is the gradient of the forward pass's, but for what the next product adds.
template <Cell kCell, class T>
struct BackwardTurns {
  static constexpr Cell kKind = kCell;
  static constexpr int64_t kGates = gatesOf(kCell), kStates = statesOf(kCell);
  static constexpr int64_t kProducts = 1, kDepth = kGates;
  static constexpr bool kTransposesWeights = false;

  Recurrence problem;
  RecurrentGradientArrays<T> arrays;
  float* scratch;

  PARTITA_INLINE float* productsOf(int64_t sequence) const {
    return scratch + sequence * problem.hidden;
  }

  SequenceRows<T> operand(int64_t turn) const {
    const T* all = kCell == Cell::Gru ? arrays.ofProducts : arrays.ofProjections;
    return SequenceRows<T>::at(problem, all, problem.steps - turn, kGates * problem.hidden);
  }

  PARTITA_INLINE void finish(int64_t turn, int64_t sequence, Units units) const {
    const int64_t size = problem.hidden;
    const RecurrentGradientArrays<T> all = arrays;
    const float* products = productsOf(sequence);
    float* state = all.ofInitial + sequence * kStates * size;
    if (turn > 0) {
      units.each([=](int64_t unit) PARTITA_LOOP_BODY { state[unit] += products[unit]; });
    }
    for (int64_t first = 0; turn == 0 && first < kStates * size; first += size) {
      units.each([=](int64_t unit) PARTITA_LOOP_BODY { state[first + unit] = 0; });
    }
    if (turn == problem.steps) return;
    const int64_t row = problem.rowOf(sequence, problem.steps - 1 - turn);
    units.each([=](int64_t unit)
                   PARTITA_LOOP_BODY { retreatUnit(all, size, row, unit, state + unit); });
  }

 private:
  // `state` starts at the unit.
  static PARTITA_INLINE void retreatUnit(const RecurrentGradientArrays<T>& all, int64_t size,
                                         int64_t row, int64_t unit, float* state) {
    const int64_t inGates = row * kGates * size + unit;
    const float* gates = all.gates + inGates;
    const T* ofOut = all.ofOut + row * kStates * size + unit;
    T* ofProjections = all.ofProjections + inGates;
    const float ofOutput = state[0] + static_cast<float>(ofOut[0]);
    state[0] = 0;
    if constexpr (kCell == Cell::Lstm) {
      const float input = gates[0], forget = gates[size], fresh = gates[2 * size],
                  shown = gates[3 * size];
      const float kept = all.kept[row * size + unit];
      const float squashed = fastTanh(forget * kept + input * fresh);
      const float ofMemory = state[size] + static_cast<float>(ofOut[size]) +
                             ofOutput * shown * (1 - squashed * squashed);
      state[size] = ofMemory * forget;
      storeGates(ofProjections, size, ofMemory * fresh * input * (1 - input),
                 ofMemory * kept * forget * (1 - forget), ofMemory * input * (1 - fresh * fresh),
                 ofOutput * squashed * shown * (1 - shown));
    } else if constexpr (kCell == Cell::Gru) {
      const float reset = gates[0], update = gates[size], fresh = gates[2 * size];
      const float last = static_cast<float>(all.previous[row * size + unit]);
      const float ofFresh = ofOutput * (1 - update) * (1 - fresh * fresh);
      const float ofReset = ofFresh * all.kept[row * size + unit] * reset * (1 - reset);
      const float ofUpdate = ofOutput * (last - fresh) * update * (1 - update);
      state[0] = ofOutput * update;
      storeGates(ofProjections, size, ofReset, ofUpdate, ofFresh);
      storeGates(all.ofProducts + inGates, size, ofReset, ofUpdate, ofFresh * reset);
    } else if constexpr (kCell == Cell::Tanh) {
      storeGates(ofProjections, size, ofOutput * (1 - gates[0] * gates[0]));
    } else {
      storeGates(ofProjections, size, gates[0] <= 0 ? 0.0F : ofOutput);
    }
  }
};

}  // namespace partita::kernels
