#pragma once

#include <cstdint>

namespace partita {

// What a recurrent layer does at each step. The gates lie as PyTorch has them: reset, update and
// new for a GRU, and input, forget, cell and output for an LSTM.
enum class Cell { Tanh, Relu, Gru, Lstm };

// These count vectors of the hidden size.
constexpr int64_t gatesOf(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
constexpr int64_t statesOf(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }
// For each sequence, in f32: a step's products, its state, and an operand of the next product.
constexpr int64_t scratchVectorsOf(Cell cell) { return gatesOf(cell) + statesOf(cell) + 1; }
// On the CPU it also holds the weights, in f32, with the hidden units padded to a multiple of this.
constexpr int64_t kWidestPanel = 32;

}  // namespace partita
