#pragma once

// A recurrent layer on a GPU: for each step, a library's product and one kernel.

#include "runtime/core/step.h"
#include "runtime/kernels/items.cuh"
#include "runtime/kernels/recurrence.h"

namespace partita::kernels {

template <class Turns>
__global__ void __launch_bounds__(kItemThreads) finishTurnKernel(const Turns turns, int64_t turn) {
  const int64_t size = turns.problem.hidden, sequence = ownItem() / size, unit = ownItem() % size;
  if (sequence < turns.problem.batch) turns.finish(turn, sequence, {unit, unit + 1});
}

template <class Turns>
void queueTurns(runtime::Step& step, const Turns& turns) {
  const Recurrence& p = turns.problem;
  for (int64_t turn = 0; turn <= p.steps && p.batch > 0; ++turn) {
    if (turn > 0) {
      const auto operand = turns.operand(turn);
      step.matmul({.type = p.type,
                   .m = p.batch,
                   .n = Turns::kProducts * p.hidden,
                   .k = Turns::kDepth * p.hidden,
                   .transposeB = Turns::kTransposesWeights,
                   .pitchA = operand.pitch,
                   .pitchB = p.hidden,
                   .pitchOut = Turns::kProducts * p.hidden,
                   .isWide = p.type != DType::F32},
                  operand.first, turns.arrays.weights, nullptr, nullptr, turns.productsOf(0));
    }
    launchForItems(finishTurnKernel<Turns>, p.batch * p.hidden, step.stream(), turns, turn);
  }
}

template <Cell kCell, class T>
void recur(runtime::Step& step, const Recurrence& problem, const RecurrentArrays<T>& arrays,
           float* scratch) {
  queueTurns(step, ForwardTurns<kCell, T>{problem, arrays, scratch});
}

template <Cell kCell, class T>
void recurBackward(runtime::Step& step, const Recurrence& problem,
                   const RecurrentGradientArrays<T>& arrays, float* scratch) {
  queueTurns(step, BackwardTurns<kCell, T>{problem, arrays, scratch});
}

}  // namespace partita::kernels
