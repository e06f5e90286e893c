// The random ops that do nothing when a step evaluates.

#include "compiler/import/torch/ops/dropout.h"

#include <cmath>

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

double rateOf(Call& call) {
  const double rate = call.real("p");
  return call.flag("train", true) ? rate : 0;
}

// What dropout multiplies by: 0, 1 / (1 - rate), or 1 in a step that drops nothing.
Array factors(Call& call, const Shape& shape, double rate) {
  return dropped(call, broadcast(Array{&call.builder(), DType::F32}.scalar(1), shape), rate);
}

// Feature dropout draws once for each channel of each row.
template <bool isOfFeatures>
Shape drawnShape(const Array& x) {
  Shape shape = x.shape;
  if (isOfFeatures && x.rank() > 2) std::fill(shape.begin() + 2, shape.end(), 1);
  return shape;
}

Array dropout(Call& call) {
  const Array x = call.tensor("input");
  const double rate = rateOf(call);
  if (!call.wants(1)) return dropped(call, x, rate);
  const Array drawn = factors(call, x.shape, rate);
  call.give(1, notEqual(drawn, 0));
  return drawn * x;
}

Array featureDropout(Call& call) {
  const Array x = call.tensor("input");
  const double rate = rateOf(call);
  return rate == 0 ? x : factors(call, drawnShape<true>(x), rate) * x;
}

// Dropped elements become the lowest value of a SELU. The mean and the variance are then restored.
template <bool isOfFeatures>
Array alphaDropout(Call& call) {
  constexpr double kDepth = kSeluAlpha * kSeluScale;
  Array x = call.tensor("input");
  const double rate = effectiveRate(call, rateOf(call));
  if (rate == 0) return x;
  if (rate == 1) return x * 0;
  const Array drawn = factors(call, drawnShape<isOfFeatures>(x), rate);
  const double gain = 1 / std::sqrt((kDepth * kDepth * rate + 1) * (1 - rate));
  const Array restored = (replaced(x, equal(drawn, 0), -kDepth) + kDepth * rate) * gain;
  return where(equal(drawn, 1), x, restored);
}

Array randomRelu(Call& call) {
  const Array x = call.tensor("self");
  const double lower = call.real("lower", 1.0 / 8);
  const double upper = call.real("upper", 1.0 / 3);
  Array slopes = x.scalar((lower + upper) / 2);
  if (call.flag("training", false) && !x.isEmpty()) {
    expectTraining(call);
    if (lower <= 0) refuse("draws only positive slopes");
    const double spread = (upper - lower) / (upper + lower);
    if (spread > 0 && call.training()->dropout != 0.0) {
      slopes = x.with(call.builder().dropout(broadcast(slopes, x.shape).value, spread));
      slopes.value.getDefiningOp<ir::DropoutOp>().setJitter(true);
    }
  }
  call.ignore({"noise"});
  return leaky(x, slopes);
}

}  // namespace

void expectTraining(const Call& call) {
  if (!call.training()) refuse("draws random numbers, which only training does; call model.eval()");
}

double effectiveRate(const Call& call, double rate) {
  if (rate == 0) return 0;
  expectTraining(call);
  if (call.training()->dropout) return *call.training()->dropout;
  if (!(rate > 0 && rate <= 1)) refuse("drops at the rate ", rate, ", which is not from 0 to 1");
  return rate;
}

Array dropped(Call& call, const Array& x, double rate) {
  rate = effectiveRate(call, rate);
  if (rate == 1) return x * 0;
  return rate == 0 || x.isEmpty() ? x : x.with(call.builder().dropout(x.value, rate));
}

Translations dropoutOps() {
  return {
      {"dropout", dropout},
      {"native_dropout", dropout},
      {"feature_dropout", featureDropout},
      {"alpha_dropout", alphaDropout<false>},
      {"feature_alpha_dropout", alphaDropout<true>},
      {"rrelu", randomRelu},
      {"rrelu_with_noise_functional", randomRelu},
  };
}

}  // namespace partita::torch_import
