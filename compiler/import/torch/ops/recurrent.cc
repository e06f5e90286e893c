// Recurrent layers and cells.

#include "compiler/import/arrays/recurrent.h"

#include "compiler/import/torch/ops/dropout.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

RecurrentState givenState(Call& call, Cell cell) {
  if (cell != Cell::Lstm) return {call.tensor("hx")};
  const std::vector<Array> both = call.tensors("hx");
  if (both.size() != 2) refuse("an LSTM has two states, not ", both.size());
  return {both[0], both[1]};
}

template <Cell kCell>
Array cell(Call& call) {
  const RecurrentState next = advance({.cell = kCell,
                                       .inputWeights = call.tensor("w_ih"),
                                       .hiddenWeights = call.tensor("w_hh"),
                                       .inputBias = call.optionalTensor("b_ih"),
                                       .hiddenBias = call.optionalTensor("b_hh")},
                                      call.tensor("input"), givenState(call, kCell));
  if (next.memory) call.give(1, *next.memory);
  return next.output;
}

// Layer by layer, each forward and then perhaps in reverse.
std::vector<RecurrentLayer> layersOf(Call& call, Cell cell, int64_t directions) {
  const std::vector<Array> all = call.tensors("params");
  const int64_t depth = call.integer("num_layers");
  const bool hasBiases = call.flag("has_biases");
  const int64_t usual = hasBiases ? 4 : 2;
  const int64_t each = depth > 0 ? std::ssize(all) / directions / depth : 0;
  const bool projects = cell == Cell::Lstm && each == usual + 1;
  if ((each != usual && !projects) || each * directions * depth != std::ssize(all)) {
    refuse(all.size(), " weights do not fit ", depth, " layers");
  }
  std::vector<RecurrentLayer> layers;
  for (auto own = all.begin(); own != all.end(); own += each) {
    RecurrentLayer layer{.cell = cell,
                         .inputWeights = own[0],
                         .hiddenWeights = own[1],
                         .isReversed = std::ssize(layers) % directions == 1};
    if (hasBiases) std::tie(layer.inputBias, layer.hiddenBias) = std::pair(own[2], own[3]);
    if (projects) layer.projection = own[usual];
    layers.push_back(std::move(layer));
  }
  return layers;
}

// Each layer has a random stream of its own.
Array droppedAfter(size_t layer, Call& call, const Array& x) {
  ir::Builder& builder = call.builder();
  const std::string scope = builder.scope();
  builder.setScope(concat(scope, "/", layer));
  const Array result = dropped(call, x, call.real("dropout"));
  builder.setScope(scope);
  return result;
}

Array layers(Call& call, Cell cell) {
  const int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const int64_t stepDim = call.flag("batch_first") ? 1 : 0;
  const bool drops = call.flag("train") && call.real("dropout") != 0;
  call.ignore({"dropout"});
  const RecurrentState initial = givenState(call, cell);
  const std::vector<RecurrentLayer> all = layersOf(call, cell, directions);
  Array x = call.tensor("input");
  std::vector<Array> sides, outputs, memories;
  for (const auto [index, layer] : llvm::enumerate(all)) {
    const auto own = [&](const Array& states) {
      return element(states, 0, static_cast<int64_t>(index));
    };
    RecurrentState state{own(initial.output)};
    if (initial.memory) state.memory = own(*initial.memory);
    const Recurred result = recur(layer, x, stepDim, state);
    if (index == 0) call.main(result.main);
    outputs.push_back(unsqueeze(result.last.output, {0}));
    if (result.last.memory) memories.push_back(unsqueeze(*result.last.memory, {0}));
    sides.push_back(result.outputs);
    if (std::ssize(sides) < directions) continue;
    x = concatenate(std::exchange(sides, {}), 2);
    if (drops && index + 1 < all.size()) x = droppedAfter(index, call, x);
  }
  call.give(1, concatenate(outputs, 0));
  if (initial.memory) call.give(2, concatenate(memories, 0));
  return x;
}

template <Cell kCell>
Array layersOfCell(Call& call) {
  return layers(call, kCell);
}

}  // namespace

Translations recurrentOps() {
  return {{"gru.input", layersOfCell<Cell::Gru>},       {"gru_cell", cell<Cell::Gru>},
          {"lstm.input", layersOfCell<Cell::Lstm>},     {"lstm_cell", cell<Cell::Lstm>},
          {"rnn_relu.input", layersOfCell<Cell::Relu>}, {"rnn_relu_cell", cell<Cell::Relu>},
          {"rnn_tanh.input", layersOfCell<Cell::Tanh>}, {"rnn_tanh_cell", cell<Cell::Tanh>}};
}

}  // namespace partita::torch_import
