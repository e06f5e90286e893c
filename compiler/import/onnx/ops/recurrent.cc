// RNN, GRU and LSTM.

#include "compiler/import/arrays/recurrent.h"

#include "base/support/text.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {
namespace {

enum Operand {
  kInputs,
  kInputWeights,
  kHiddenWeights,
  kBiases,
  kLengths,
  kOutput,
  kMemory,
  kPeepholes
};

// Equal parts of the first dimension, in another order.
Array reordered(const Array& x, const Dims& order) {
  if (x.rank() == 0 || x.shape[0] % std::ssize(order) != 0) {
    refuse("the shape ", toString(x.shape), " does not hold ", order.size(), " gates");
  }
  const int64_t size = x.shape[0] / std::ssize(order);
  std::vector<Array> parts;
  for (const int64_t index : order) parts.push_back(slice(x, 0, index * size, size));
  return concatenate(parts, 0);
}

Array inGateOrder(const Array& x, Cell cell) {
  return cell == Cell::Lstm  ? reordered(x, {0, 2, 3, 1})
         : cell == Cell::Gru ? reordered(x, {1, 0, 2})
                             : x;
}

Function activationNamed(const std::string& name) {
  if (name == "Relu") return Function::Relu;
  if (name == "Sigmoid") return Function::Sigmoid;
  if (name == "Softplus") return Function::Softplus;
  if (name == "Tanh") return Function::Tanh;
  refuse("the activation ", printable(name),
         " is not supported; Relu, Sigmoid, Softplus and Tanh are");
}

// One direction of a node.
class Direction {
 public:
  Direction(Call& call, int64_t index, int64_t count) : call_(call), index_(index), count_(count) {}

  RecurrentLayer layer(Cell cell) const {
    RecurrentLayer layer{.cell = cell,
                         .inputWeights = inGateOrder(own(kInputWeights, 3), cell),
                         .hiddenWeights = inGateOrder(own(kHiddenWeights, 3), cell)};
    if (call_.has(kBiases)) {
      const Array both = own(kBiases, 2), halves = reshape(both, {2, both.size() / 2});
      layer.inputBias = inGateOrder(element(halves, 0, 0), cell);
      layer.hiddenBias = inGateOrder(element(halves, 0, 1), cell);
    }
    if (const auto* clip = call_.find<double>("clip")) layer.clip = *clip;
    if (cell == Cell::Gru) layer.resetsBeforeProduct = !call_.flag("linear_before_reset");
    if (cell == Cell::Lstm) layer.couplesGates = call_.flag("input_forget");
    if (cell == Cell::Lstm && call_.has(kPeepholes)) {
      const Array holes = reordered(own(kPeepholes, 2), {0, 2, 1});
      layer.peepholes = reshape(holes, {3, holes.size() / 3});
    }
    setActivations(layer);
    return layer;
  }

  Array state(Operand operand, int64_t directionDim, const Array& zeros) const {
    return call_.has(operand) ? own(operand, 3, directionDim) : zeros;
  }

 private:
  Array own(Operand operand, int64_t rank, int64_t dim = 0) const {
    const Array all = call_.operand(operand);
    if (all.rank() != rank || all.shape[dim] != count_) {
      refuse("the shape ", toString(all.shape), " does not fit ", count_, " directions");
    }
    return element(all, dim, index_);
  }

  void setActivations(RecurrentLayer& layer) const {
    const auto* names = call_.find<std::vector<std::string>>("activations");
    if (names == nullptr) return;
    std::vector<Function> usual = {Function::Tanh};
    if (layer.cell != Cell::Tanh) usual.insert(usual.begin(), Function::Sigmoid);
    if (layer.cell == Cell::Lstm) usual.push_back(Function::Tanh);
    if (std::ssize(*names) < count_ * std::ssize(usual)) refuse("it has too few activations");
    std::vector<Function> given;
    for (const std::string& name :
         llvm::ArrayRef(*names).slice(index_ * usual.size(), usual.size())) {
      given.push_back(activationNamed(name));
    }
    if (given == std::vector{Function::Relu}) {
      layer.cell = Cell::Relu;
    } else if (given != usual) {
      layer.activations = given;
    }
  }

  Call& call_;
  int64_t index_, count_;
};

// None if every sequence is known to be whole.
std::optional<Array> lengthsOf(Call& call, int64_t steps) {
  if (!call.has(kLengths)) return std::nullopt;
  const Array lengths = call.operand(kLengths);
  checkIndices(call.known(), lengths, steps + 1, Negative::IsError);
  const ir::Tensor* known = call.known().find(lengths.held(), KnownValues::kCheap);
  if (known != nullptr && std::ranges::min(known->integers()) == steps) return std::nullopt;
  return checked(lengths, steps + 1, Negative::IsError);
}

template <Cell kCell>
Array recurrent(Call& call) {
  const Array x = call.operand(kInputs);
  if (x.rank() != 3) refuse("the input has the shape ", toString(x.shape));
  const int64_t stepDim = call.flag("layout") ? 1 : 0;
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t count = way == "bidirectional" ? 2 : 1;
  std::vector<Array> all, outputs, memories;
  for (int64_t index = 0; index < count; ++index) {
    const Direction direction(call, index, count);
    RecurrentLayer layer = direction.layer(kCell);
    layer.isReversed = way == "reverse" || index == 1;
    layer.lengths = lengthsOf(call, x.shape[stepDim]);
    const int64_t hidden = layer.hiddenWeights.shape[1];
    if (call.integer("hidden_size", hidden) != hidden) refuse("hidden_size is not ", hidden);
    const Array zeros = broadcast(x.scalar(0), {x.shape[1 - stepDim], hidden});
    RecurrentState initial{direction.state(kOutput, stepDim, zeros)};
    if (kCell == Cell::Lstm) initial.memory = direction.state(kMemory, stepDim, zeros);
    const Recurred result = recur(layer, x, stepDim, initial);
    if (index == 0) call.main(result.main);
    all.push_back(unsqueeze(result.outputs, {stepDim + 1}));
    outputs.push_back(unsqueeze(result.last.output, {stepDim}));
    if (result.last.memory) memories.push_back(unsqueeze(*result.last.memory, {stepDim}));
  }
  call.give(1, concatenate(outputs, stepDim));
  if (kCell == Cell::Lstm) call.give(2, concatenate(memories, stepDim));
  return concatenate(all, stepDim + 1);
}

}  // namespace

Translations recurrentOps() {
  return {{"GRU", recurrent<Cell::Gru>},
          {"LSTM", recurrent<Cell::Lstm>},
          {"RNN", recurrent<Cell::Tanh>}};
}

}  // namespace partita::onnx_import
