#include "compiler/import/arrays/recurrent.h"

#include "compiler/import/arrays/elementwise.h"
#include "ir/dialect/types.h"
#include "ir/ops/recurrence.h"

namespace partita::arrays {
namespace {

// A longer loop would take minutes to plan and to build.
constexpr int64_t kMostUnrolledSteps = 1024;

Array linear(const Array& x, const Array& weights, const std::optional<Array>& bias = {}) {
  const Array product =
      x.with(x.builder->dot(x.rank() == 2 ? "ak,nk->an" : "abk,nk->abn", x.held(), weights.held()));
  return bias ? product + *bias : product;
}

int64_t hiddenSizeOf(const RecurrentLayer& layer) {
  return layer.hiddenWeights.shape[0] / gatesOf(layer.cell);
}

void expectShape(const std::optional<Array>& array, const Shape& shape, const char* name) {
  if (array && array->shape != shape) {
    refuse("the shape of ", name, " is ", toString(array->shape), ", not ", toString(shape));
  }
}

void checkShapes(const RecurrentLayer& layer, int64_t sequences, int64_t inputWidth,
                 const RecurrentState& state) {
  const Shape& given = layer.hiddenWeights.shape;
  if (given.size() != 2) refuse("the recurrent weights have the shape ", toString(given));
  const int64_t hidden = hiddenSizeOf(layer), gates = gatesOf(layer.cell) * hidden;
  const int64_t width = layer.projection ? given[1] : hidden;
  expectShape(layer.hiddenWeights, {gates, width}, "the recurrent weights");
  expectShape(layer.inputWeights, {gates, inputWidth}, "the input's weights");
  expectShape(layer.inputBias, {gates}, "the input's bias");
  expectShape(layer.hiddenBias, {gates}, "the recurrent bias");
  expectShape(layer.projection, {width, hidden}, "the projection");
  expectShape(layer.peepholes, {3, hidden}, "the peepholes");
  expectShape(layer.lengths, {sequences}, "the lengths");
  expectShape(state.output, {sequences, width}, "the hidden state");
  expectShape(state.memory, {sequences, hidden}, "the cell state");
}

// With both biases, unless a gate scales the second.
Array projectionsOf(const RecurrentLayer& layer, const Array& inputs) {
  std::optional<Array> bias = layer.inputBias;
  if (layer.hiddenBias && layer.cell != Cell::Gru) {
    bias = bias ? *bias + *layer.hiddenBias : *layer.hiddenBias;
  }
  return linear(inputs, layer.inputWeights, bias);
}

// One step in ordinary ops.
class UnrolledStep {
 public:
  UnrolledStep(const RecurrentLayer& layer, Array projections)
      : layer_(layer), projections_(std::move(projections)), hidden_(hiddenSizeOf(layer)) {}

  RecurrentState after(const RecurrentState& state) const {
    if (layer_.cell == Cell::Gru) return {afterGru(state.output)};
    const Array sums = projections_ + linear(state.output, layer_.hiddenWeights);
    if (layer_.cell == Cell::Lstm) return afterLstm(sums, *state.memory);
    return {gate(0, layer_.cell == Cell::Relu ? Function::Relu : Function::Tanh, sums)};
  }

 private:
  Array part(const Array& gates, int64_t index, int64_t dim = -1) const {
    return slice(gates, dim, index * hidden_, hidden_);
  }
  Array activate(size_t which, Function usual, const Array& x) const {
    return apply(which < layer_.activations.size() ? layer_.activations[which] : usual, {x});
  }
  Array gate(size_t which, Function usual, const Array& x) const {
    return activate(which, usual,
                    layer_.clip ? atMost(atLeast(x, -*layer_.clip), *layer_.clip) : x);
  }

  Array afterGru(const Array& last) const {
    const Array products = linear(last, layer_.hiddenWeights, layer_.hiddenBias);
    const Array reset = gate(0, Function::Sigmoid, part(projections_, 0) + part(products, 0));
    const Array update = gate(0, Function::Sigmoid, part(projections_, 1) + part(products, 1));
    const auto bias = layer_.hiddenBias ? std::optional(part(*layer_.hiddenBias, 2)) : std::nullopt;
    const Array recalled = layer_.resetsBeforeProduct
                               ? linear(reset * last, part(layer_.hiddenWeights, 2, 0), bias)
                               : reset * part(products, 2);
    const Array fresh = gate(1, Function::Tanh, part(projections_, 2) + recalled);
    return fresh + update * (last - fresh);
  }

  RecurrentState afterLstm(const Array& sums, const Array& last) const {
    const auto peeping = [&](int64_t index, int64_t hole, const Array& memory) {
      const Array sum = part(sums, index);
      return gate(0, Function::Sigmoid,
                  layer_.peepholes ? sum + element(*layer_.peepholes, 0, hole) * memory : sum);
    };
    const Array input = peeping(0, 0, last);
    const Array kept = (layer_.couplesGates ? 1 - input : peeping(1, 1, last)) * last;
    const Array memory = kept + input * gate(1, Function::Tanh, part(sums, 2));
    const Array squashed = activate(2, Function::Tanh, memory);
    const Array output = peeping(3, 2, memory) * squashed;
    return {layer_.projection ? linear(output, *layer_.projection) : output, memory};
  }

  const RecurrentLayer& layer_;
  Array projections_;
  int64_t hidden_;
};

Recurred unrolled(const RecurrentLayer& layer, const Array& projections, int64_t stepDim,
                  RecurrentState state) {
  const int64_t steps = projections.shape[stepDim];
  if (steps > kMostUnrolledSteps) {
    refuse("a recurrent layer of this kind is unrolled, and ", steps, " steps are more than ",
           kMostUnrolledSteps);
  }
  std::vector<Array> outputs(steps);
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t step = layer.isReversed ? steps - 1 - turn : turn;
    RecurrentState next = UnrolledStep(layer, element(projections, stepDim, step)).after(state);
    Array output = next.output;
    if (layer.lengths) {
      const Array hasEnded = unsqueeze(*layer.lengths <= static_cast<double>(step), {1});
      output = replaced(output, hasEnded, 0);
      next.output = where(hasEnded, state.output, next.output);
      if (next.memory) next.memory = where(hasEnded, *state.memory, *next.memory);
    }
    outputs[step] = unsqueeze(output, {stepDim});
    state = std::move(next);
  }
  return {concatenate(outputs, stepDim), state, projections};
}

Recurred fused(const RecurrentLayer& layer, const Array& projections, int64_t stepDim,
               const RecurrentState& initial) {
  constexpr int kGates = 2, kHidden = 3, kState = 4;
  const int steps = static_cast<int>(stepDim), sequences = 1 - steps;
  ir::Builder& builder = *projections.builder;
  const Array state =
      initial.memory ? concatenate({initial.output, *initial.memory}, 1) : initial.output;
  std::vector<ir::Term> operands = {{projections.held(), {0, 1, kGates}},
                                    {layer.hiddenWeights.held(), {kGates, kHidden}},
                                    {state.held(), {sequences, kState}}};
  if (layer.hiddenBias && layer.cell == Cell::Gru) {
    operands.push_back({layer.hiddenBias->held(), {kGates}});
  }
  ir::TermBuilder::OpSpec spec{
      .type = ir::dtypeOf(projections.value),
      .result = {0, 1, kState},
      .axes = {{steps}},
      .attributes = {{"cell", mlir::StringAttr::get(builder.context(), ir::wordFor(layer.cell))}}};
  builder.addFlag(spec, "reverse", layer.isReversed);
  const Array states = projections.with(builder.create<ir::RecurrentOp>(operands, spec).value);

  const int64_t hidden = hiddenSizeOf(layer);
  const int64_t last = layer.isReversed ? 0 : projections.shape[stepDim] - 1;
  const Array outputs = slice(states, 2, 0, hidden);
  Recurred result{outputs, {element(outputs, stepDim, last)}, states};
  if (initial.memory) result.last.memory = slice(element(states, stepDim, last), 1, hidden, hidden);
  return result;
}

}  // namespace

RecurrentState advance(const RecurrentLayer& layer, const Array& inputs,
                       const RecurrentState& state) {
  if (inputs.rank() != 2) refuse("the input has the shape ", toString(inputs.shape));
  checkShapes(layer, inputs.shape[0], inputs.shape[1], state);
  return UnrolledStep(layer, projectionsOf(layer, inputs)).after(state);
}

Recurred recur(const RecurrentLayer& layer, const Array& inputs, int64_t stepDim,
               const RecurrentState& initial) {
  if (inputs.rank() != 3) refuse("the input has the shape ", toString(inputs.shape));
  checkShapes(layer, inputs.shape[1 - stepDim], inputs.shape[2], initial);
  const bool isUsual = !layer.projection && !layer.peepholes && !layer.lengths &&
                       layer.activations.empty() && !layer.clip && !layer.couplesGates &&
                       !layer.resetsBeforeProduct;
  const Array projections = projectionsOf(layer, inputs);
  return isUsual ? fused(layer, projections, stepDim, initial)
                 : unrolled(layer, projections, stepDim, initial);
}

}  // namespace partita::arrays
