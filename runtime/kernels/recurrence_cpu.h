#pragma once

// A recurrent layer on the CPU. sgemm would pack the weights again at every step, which takes about
// as long as a small batch's product. So they are packed once, for a kernel of its own.

#include <cstring>

#include "runtime/core/step.h"
#include "runtime/kernels/cpu_threads.h"
#include "runtime/kernels/recurrence.h"

namespace partita::kernels {

#if defined(__AVX512F__)
constexpr int64_t kRegisterFloats = 16;
#elif defined(__AVX__)
constexpr int64_t kRegisterFloats = 8;
#else
constexpr int64_t kRegisterFloats = 4;
#endif
using FloatRegister = float __attribute__((vector_size(kRegisterFloats * sizeof(float))));

// A tile's sums take twelve registers.
constexpr int64_t kPanelWidth = 2 * kRegisterFloats, kTileRows = 6;
// So much of a panel stays in the first cache while the tiles pass it.
constexpr int64_t kPanelDepth = 4096 / kPanelWidth;
static_assert(kWidestPanel % kPanelWidth == 0);

inline FloatRegister loadRegister(const float* from) {
  FloatRegister values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

inline void storeRegister(float* to, FloatRegister values) {
  std::memcpy(to, &values, sizeof(values));
}

// out[rows, count] (+)= the first `count` columns of a[rows, depth] * panel[depth, kPanelWidth].
struct PanelProduct {
  const float *a, *panel;
  float* out;
  int64_t pitchA, pitchOut, depth, count;
  bool adds;
};

// The first rows, at the panel's full width. It makes no call, across which GCC would keep the sums
// on the stack. Other kernels may not fuse a product with a sum, but libraries' products do.
template <int kRows>
#ifndef __clang__
__attribute__((optimize("fp-contract=fast")))
#endif
void multiplyTile(const PanelProduct& p) {
#ifdef __clang__
#pragma clang fp contract(on)
#endif
  const float *a = p.a, *panel = p.panel;
  FloatRegister left[kRows] = {}, right[kRows] = {};
  for (int64_t at = 0; at < p.depth; ++at, panel += kPanelWidth) {
    const FloatRegister first = loadRegister(panel), second = loadRegister(panel + kRegisterFloats);
    __builtin_prefetch(panel + kPanelDepth * kPanelWidth, 0, 2);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      left[row] += a[row * p.pitchA + at] * first;
      right[row] += a[row * p.pitchA + at] * second;
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    float *first = p.out + row * p.pitchOut, *second = first + kRegisterFloats;
    storeRegister(first, p.adds ? loadRegister(first) + left[row] : left[row]);
    storeRegister(second, p.adds ? loadRegister(second) + right[row] : right[row]);
  }
}

inline void multiplyPanel(PanelProduct p, int64_t rows) {
  while (rows > 0) {
    // Two rows have too few sums to hide the latency, so eight are taken as twice four.
    const int64_t taken = rows >= kTileRows && rows != 8 ? kTileRows
                          : rows >= 4                    ? 4
                                                         : minimum<int64_t>(rows, 2);
    const auto multiply = taken == kTileRows ? multiplyTile<kTileRows>
                          : taken == 4       ? multiplyTile<4>
                          : taken == 2       ? multiplyTile<2>
                                             : multiplyTile<1>;
    if (p.count == kPanelWidth) {
      multiply(p);
    } else {
      float sums[kTileRows * kPanelWidth];
      multiply({p.a, p.panel, sums, p.pitchA, kPanelWidth, p.depth, kPanelWidth, false});
      for (int64_t row = 0; row < taken; ++row) {
        float* out = p.out + row * p.pitchOut;
        for (int64_t at = 0; at < p.count; ++at)
          out[at] = (p.adds ? out[at] : 0) + sums[row * kPanelWidth + at];
      }
    }
    rows -= taken;
    p.a += taken * p.pitchA;
    p.out += taken * p.pitchOut;
  }
}

// A block is as many hidden units as a panel is wide. It has a panel for each of its products.
template <class Turns>
class PanelledPass {
 public:
  explicit PanelledPass(const Turns& turns)
      : turns_(turns),
        size_(turns.problem.hidden),
        depth_(Turns::kDepth * size_),
        panels_(turns.scratch) {
    turns_.scratch += cpuScratchOf(Turns::kKind, turns.problem.batch, size_);
  }

  void run() const {
    // Weights that fit in each core's cache need no barrier between the turns.
    constexpr int64_t kMostCachedWeights = 1 << 16, kMultipliesPerCost = 8;
    const int64_t batch = turns_.problem.batch, steps = turns_.problem.steps;
    const int64_t blocks = (size_ + kPanelWidth - 1) / kPanelWidth;
    const int64_t ofBlock = Turns::kProducts * depth_ * kPanelWidth,
                  cost = ofBlock / kMultipliesPerCost;
    if (batch == 0) return;
    inParallel(blocks, ofBlock, [this](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) pack(block);
    });
    if (blocks * ofBlock <= kMostCachedWeights) {
      inParallel(batch, steps * blocks * cost, [=, this](int64_t begin, int64_t end) {
        for (int64_t turn = 0; turn <= steps; ++turn) take(turn, begin, end, 0, blocks);
      });
      return;
    }
    for (int64_t turn = 0; turn <= steps; ++turn) {
      inParallel(blocks, batch * cost,
                 [=, this](int64_t begin, int64_t end) { take(turn, 0, batch, begin, end); });
    }
  }

 private:
  float* panelOf(int64_t block, int64_t product) const {
    return panels_ + (block * Turns::kProducts + product) * depth_ * kPanelWidth;
  }
  int64_t unitsIn(int64_t block) const { return minimum(kPanelWidth, size_ - block * kPanelWidth); }

  void pack(int64_t block) const {
    const int64_t across = Turns::kTransposesWeights ? size_ : 1,
                  down = Turns::kTransposesWeights ? 1 : size_;
    const int64_t count = unitsIn(block);
    for (int64_t product = 0; product < Turns::kProducts; ++product) {
      const auto* from = turns_.arrays.weights + (product * size_ + block * kPanelWidth) * across;
      float* to = panelOf(block, product);
      for (int64_t at = 0; at < depth_; ++at, from += down, to += kPanelWidth) {
        std::memset(to, 0, kPanelWidth * sizeof(float));
        for (int64_t unit = 0; unit < count; ++unit)
          to[unit] = static_cast<float>(from[unit * across]);
      }
    }
  }

  // The layer's own rows often lie a power of two apart, and would evict each other from a cache.
  float* operandOf(int64_t turn, int64_t sequence) const {
    return panels_ + Turns::kGates * size_ * (size_ + kWidestPanel) +
           (turn % 2 * turns_.problem.batch + sequence) * (depth_ + kOperandPadding);
  }

  void copyOperand(int64_t turn, int64_t sequence, Units units) const {
    const auto rows = turns_.operand(turn);
    for (int64_t first = 0; first < depth_; first += size_) {
      const auto* from = rows.first + sequence * rows.pitch + first;
      float* to = operandOf(turn, sequence) + first;
      units.each([=](int64_t unit)
                     PARTITA_LOOP_BODY { to[unit] = static_cast<float>(from[unit]); });
    }
  }

  void multiply(int64_t turn, int64_t begin, int64_t end, int64_t block) const {
    for (int64_t product = 0; product < Turns::kProducts; ++product) {
      for (int64_t at = 0; at < depth_; at += kPanelDepth) {
        multiplyPanel({.a = operandOf(turn, begin) + at,
                       .panel = panelOf(block, product) + at * kPanelWidth,
                       .out = turns_.productsOf(begin) + product * size_ + block * kPanelWidth,
                       .pitchA = depth_ + kOperandPadding,
                       .pitchOut = Turns::kProducts * size_,
                       .depth = minimum(kPanelDepth, depth_ - at),
                       .count = unitsIn(block),
                       .adds = at > 0},
                      end - begin);
      }
    }
  }

  // Of the sequences from `begin` up to `end`, and likewise of the blocks.
  void take(int64_t turn, int64_t begin, int64_t end, int64_t firstBlock, int64_t endBlock) const {
    for (int64_t block = firstBlock; turn > 0 && block < endBlock; ++block)
      multiply(turn, begin, end, block);
    const Units units{firstBlock * kPanelWidth, minimum(endBlock * kPanelWidth, size_)};
    for (int64_t sequence = begin; sequence < end; ++sequence) {
      turns_.finish(turn, sequence, units);
      if (turn < turns_.problem.steps) copyOperand(turn + 1, sequence, units);
    }
  }

  Turns turns_;
  int64_t size_, depth_;
  float* panels_;
};

template <Cell kCell, class T>
void recur(runtime::Step& /*step*/, const Recurrence& problem, const RecurrentArrays<T>& arrays,
           float* scratch) {
  PanelledPass(ForwardTurns<kCell, T>{problem, arrays, scratch}).run();
}

template <Cell kCell, class T>
void recurBackward(runtime::Step& /*step*/, const Recurrence& problem,
                   const RecurrentGradientArrays<T>& arrays, float* scratch) {
  PanelledPass(BackwardTurns<kCell, T>{problem, arrays, scratch}).run();
}

}  // namespace partita::kernels
