#pragma once

// Recurrent layers. Weights and biases have their gates in PyTorch's order.

#include "base/program/cells.h"
#include "compiler/import/arrays/array.h"

namespace partita::arrays {

// One direction of one layer.
struct RecurrentLayer {
  Cell cell = Cell::Tanh;
  Array inputWeights, hiddenWeights;  // [gates * hidden, the width of what each multiplies]
  std::optional<Array> inputBias, hiddenBias;
  bool isReversed = false;

  // The recurrent op has none of the rest, so a layer with any is unrolled.
  std::optional<Array> projection;  // Of an LSTM's output: [width, hidden].
  std::optional<Array> peepholes;   // Of an LSTM's input, forget and output gates: [3, hidden].
  std::optional<Array> lengths;     // Later steps give 0, and leave the state as it is.
  // In place of the gates' sigmoid, of the new value's tanh, and of an LSTM's output's. A plain
  // cell has only the first.
  std::vector<Function> activations;
  std::optional<double> clip;        // Of the gates, before their activations.
  bool couplesGates = false;         // An LSTM forgets as much as it takes in.
  bool resetsBeforeProduct = false;  // A GRU's reset gate scales the last output.
};

// Each is [sequences, width].
struct RecurrentState {
  Array output;
  std::optional<Array> memory;  // Of an LSTM.
};

// One step, on inputs [sequences, width].
RecurrentState advance(const RecurrentLayer& layer, const Array& inputs,
                       const RecurrentState& state);

struct Recurred {
  Array outputs;  // They lie as the inputs do.
  RecurrentState last;
  Array main;  // What a pin names.
};
// The inputs are [steps, sequences, width], or have those first two the other way round.
Recurred recur(const RecurrentLayer& layer, const Array& inputs, int64_t stepDim,
               const RecurrentState& initial);

}  // namespace partita::arrays
