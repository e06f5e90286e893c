#pragma once

#include <cstdint>

namespace partita {

// What a recurrent layer does at each step. The gates lie as PyTorch has them: reset, update and
// new for a GRU, and input, forget, cell and output for an LSTM.
enum class Cell { Tanh, Relu, Gru, Lstm };

// These count vectors of the hidden size.
constexpr int64_t gatesOf(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
constexpr int64_t statesOf(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }

// The floats of scratch that a layer needs on any target. For each sequence they hold a step's
// products, its state, and the first product's operand.
constexpr int64_t scratchOf(Cell cell, int64_t batch, int64_t hidden) {
  return batch * hidden * (gatesOf(cell) + statesOf(cell) + 1);
}

constexpr int64_t kWidestPanel = 32, kOperandPadding = 16;

// Before those, the CPU keeps the weights in panels and two steps' operands in padded rows.
constexpr int64_t cpuScratchOf(Cell cell, int64_t batch, int64_t hidden) {
  const int64_t gates = gatesOf(cell) * hidden;
  return gates * (hidden + kWidestPanel) + 2 * batch * (gates + kOperandPadding);
}

}  // namespace partita
