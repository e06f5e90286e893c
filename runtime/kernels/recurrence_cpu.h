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
static_assert(kWidestPanel % kPanelWidth == 0);

inline FloatRegister loadRegister(const float* from) {
  FloatRegister values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

// out[kRows, kPanelWidth] = a[kRows, depth] * panel[depth, kPanelWidth]. It makes no call, across
// which GCC would keep the sums on the stack.
// Other kernels may not fuse a product with a sum, but libraries' products do.
template <int kRows, class T>
#ifndef __clang__
__attribute__((optimize("fp-contract=fast")))
#endif
void multiplyTile(SequenceRows<T> a, const float* panel, int64_t depth, float* out, int64_t pitch) {
#ifdef __clang__
#pragma clang fp contract(on)
#endif
  FloatRegister left[kRows] = {}, right[kRows] = {};
  for (int64_t at = 0; at < depth; ++at, panel += kPanelWidth) {
    const FloatRegister first = loadRegister(panel), second = loadRegister(panel + kRegisterFloats);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const auto factor = static_cast<float>(a.first[row * a.pitch + at]);
      left[row] += factor * first;
      right[row] += factor * second;
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    std::memcpy(out + row * pitch, &left[row], sizeof(FloatRegister));
    std::memcpy(out + row * pitch + kRegisterFloats, &right[row], sizeof(FloatRegister));
  }
}

template <class T>
void multiplyPanel(int64_t rows, SequenceRows<T> a, const float* panel, int64_t depth, float* out,
                   int64_t pitch, int64_t count) {
  while (rows > 0) {
    // Two rows have too few sums to hide the latency, so eight are taken as twice four.
    const int64_t taken = rows >= kTileRows && rows != 8 ? kTileRows
                          : rows >= 4                    ? 4
                                                         : minimum<int64_t>(rows, 2);
    const auto multiply = taken == kTileRows ? multiplyTile<kTileRows, T>
                          : taken == 4       ? multiplyTile<4, T>
                          : taken == 2       ? multiplyTile<2, T>
                                             : multiplyTile<1, T>;
    if (count == kPanelWidth) {
      multiply(a, panel, depth, out, pitch);
    } else {
      float sums[kTileRows * kPanelWidth];
      multiply(a, panel, depth, sums, kPanelWidth);
      for (int64_t row = 0; row < taken; ++row)
        std::memcpy(out + row * pitch, sums + row * kPanelWidth, count * sizeof(float));
    }
    rows -= taken;
    a.first += taken * a.pitch;
    out += taken * pitch;
  }
}

// A block is as many hidden units as a panel is wide. It has a panel for each of its products.
template <class Turns>
class PanelledPass {
 public:
  PanelledPass(const Turns& turns, float* panels)
      : turns_(turns),
        panels_(panels),
        size_(turns.problem.hidden),
        depth_(Turns::kDepth * size_) {}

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

  // Of the sequences from `begin` up to `end`, and likewise of the blocks.
  void take(int64_t turn, int64_t begin, int64_t end, int64_t firstBlock, int64_t endBlock) const {
    for (int64_t block = firstBlock; turn > 0 && block < endBlock; ++block) {
      auto operand = turns_.operand(turn);
      operand.first += begin * operand.pitch;
      for (int64_t product = 0; product < Turns::kProducts; ++product) {
        multiplyPanel(end - begin, operand, panelOf(block, product), depth_,
                      turns_.productsOf(begin) + product * size_ + block * kPanelWidth,
                      Turns::kProducts * size_, unitsIn(block));
      }
    }
    const Units units{firstBlock * kPanelWidth, minimum(endBlock * kPanelWidth, size_)};
    for (int64_t sequence = begin; sequence < end; ++sequence) turns_.finish(turn, sequence, units);
  }

  Turns turns_;
  float* panels_;
  int64_t size_, depth_;
};

// The panels come first, where the scratch is aligned.
template <class Turns>
void runTurns(Turns turns) {
  const int64_t size = turns.problem.hidden;
  float* panels = turns.scratch;
  turns.scratch += Turns::kGates * size * ((size + kPanelWidth - 1) / kPanelWidth * kPanelWidth);
  PanelledPass<Turns>(turns, panels).run();
}

template <Cell kCell, class T>
void recur(runtime::Step& /*step*/, const Recurrence& problem, const RecurrentArrays<T>& arrays,
           float* scratch) {
  runTurns(ForwardTurns<kCell, T>{problem, arrays, scratch});
}

template <Cell kCell, class T>
void recurBackward(runtime::Step& /*step*/, const Recurrence& problem,
                   const RecurrentGradientArrays<T>& arrays, float* scratch) {
  runTurns(BackwardTurns<kCell, T>{problem, arrays, scratch});
}

}  // namespace partita::kernels
