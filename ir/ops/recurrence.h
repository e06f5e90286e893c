#pragma once

#include "base/program/cells.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// The word in the `cell` attribute.
std::string_view wordFor(Cell cell);
std::optional<Cell> cellNamed(std::string_view word);

// A recurrent op's or its gradient's factors by what they do. Together they are all of them.
struct Recurrence {
  Cell cell = Cell::Tanh;
  bool isReversed = false;
  Factors batch;
  Factors steps;   // These four are ascending.
  Factors gates;   // Of the projections and the weights.
  Factors hidden;  // What the weights' product sums over.
  Factors state;

  Factors rows() const { return joined(batch, steps); }
};

// For an op whose cell has a known name.
Recurrence recurrenceOf(mlir::Operation* op);

// The results that a training step adds to a recurrent op. Each has a row for every step.
constexpr size_t kPreviousResult = 1;  // The output of the step before.
constexpr size_t kGatesResult = 2;     // After their activations.
constexpr size_t kKeptResult = 3;      // An LSTM's last memory, or a GRU's new gate's product.

}  // namespace partita::ir
