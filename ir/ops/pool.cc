// out[j..., o] = the max or the sum of x[j..., i] over the i in window o, and the transposes.

#include "ir/ops/window_taps.h"

namespace partita::ir {
namespace {

// For each window, its place that wins, or -1 if it has none.
std::vector<int64_t> findWinners(const std::vector<Tap>& taps, int64_t windows,
                                 llvm::function_ref<double(int64_t)> valueAt) {
  std::vector<int64_t> winners(windows, -1);
  for (const Tap& at : taps) {
    int64_t& winner = winners[at.output];
    const double value = valueAt(at.input);
    if (winner < 0 || std::isnan(value) || value > valueAt(winner)) winner = at.input;
  }
  return winners;
}

}  // namespace

FactorRule PoolOp::factorRule() {
  FactorRule rule = withDroppedFactorsWhole(plainRule(*this));
  const PoolFactors of(rule, getPooling());
  return rule.mark(joined(of.inputs, of.outputs), FactorKind::Whole);
}

std::string PoolOp::findFault(const FactorRule& rule) {
  const size_t count = getPooling() == Pooling::MaxSpread ? 2 : 1;
  if (std::string fault =
          firstFault({expectOperands(*this, count, count), findWindowsFault(*this)});
      !fault.empty()) {
    return fault;
  }
  const PoolFactors of(rule, getPooling());
  const Windows windows = windowsOf(*this);
  const bool hasPlaces = isFloat(dtypeOf(getValues())) && dtypeOf(*this) == DType::I64;
  const Factors& compared = rule.operands.back();
  return firstFault({getPooling() != Pooling::ArgMax ? expectFloats(*this, getInputs())
                     : hasPlaces                     ? ""
                                                     : "needs floats, and gives i64",
                     expectSpace(rule, of.inputs, windows.inputs(), "input_size"),
                     expectSpace(rule, of.outputs, windows.outputs(), "output_size"),
                     count == 1 ? ""
                                : expectNone(rule,
                                             joined(without(compared, rule.result),
                                                    without(rule.result, compared)),
                                             "in only one of the second operand and the result")});
}

Tensor PoolOp::evaluate(const Evaluation& on) {
  const Pooling pooling = getPooling();
  const PoolFactors of(on.rule, pooling);
  const std::vector<Tap> taps = tapsOf(windowsOf(*this), getAdaptive());
  const size_t last = on.operands.size() - 1;
  const auto reads = on.inOperand(0, spreads(pooling) ? of.outputs : of.inputs);
  const auto writes = on.inResult(spreads(pooling) ? of.inputs : of.outputs);
  const auto compares = on.inOperand(last, of.inputs);
  const double scale = getScale().convertToDouble();

  Tensor out = on.zeroResult();
  std::vector<double> values(out.size());
  for (auto [from, by, to] : llvm::zip(on.inOperand(0, of.shared), on.inOperand(last, of.shared),
                                       on.inResult(of.shared))) {
    const auto read = [&](int64_t place) { return on.operand(0).real(from + reads[place]); };
    if (pooling == Pooling::Sum) {
      for (const Tap& at : taps) values[to + writes[at.output]] += scale * read(at.input);
      continue;
    }
    if (pooling == Pooling::Spread) {
      for (const Tap& at : taps) values[to + writes[at.input]] += scale * read(at.output);
      continue;
    }
    const auto winners = findWinners(taps, on.rule.sizeOf(of.outputs), [&](int64_t place) {
      return on.operand(last).real(by + compares[place]);
    });
    for (auto [window, winner] : llvm::enumerate(winners)) {
      if (pooling == Pooling::ArgMax) {
        out.setInteger(to + writes[window], winner);
      } else if (pooling == Pooling::Max) {
        values[to + writes[window]] = winner < 0 ? -HUGE_VAL : read(winner);
      } else if (winner >= 0) {
        values[to + writes[winner]] += read(static_cast<int64_t>(window));
      }
    }
  }
  return pooling == Pooling::ArgMax ? out : Tensor::ofReals(out.type, out.shape, values);
}

void PoolOp::gradient(GradientBuilder& builder) {
  const Pooling pooling = getPooling();
  if (pooling == Pooling::ArgMax || !builder.wants(0)) return;
  if (pooling == Pooling::MaxSpread) refuse(nameOf(*this), ": `maxspread` has no gradient");
  std::vector<Term> operands{builder.upstream()};
  if (pooling == Pooling::Max) operands.push_back(builder.operand(0));
  const Pooling transpose = pooling == Pooling::Max   ? Pooling::MaxSpread
                            : pooling == Pooling::Sum ? Pooling::Spread
                                                      : Pooling::Sum;
  TermBuilder::OpSpec spec = builder.specFor(0);
  spec.attributes = windowAttributes(*this);
  spec.attributes.emplace_back("pooling", PoolingAttr::get(getContext(), transpose));
  spec.attributes.push_back(builder.attribute("scale", getScale().convertToDouble()));
  builder.addFlag(spec, "adaptive", getAdaptive());
  builder.give(0, builder.create<PoolOp>(operands, spec));
}

}  // namespace partita::ir
