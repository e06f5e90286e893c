// Activations, norms and softmax, as exporters spell them, and formulas that only look like them.

#include <numbers>

#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

using Formula = std::function<Value(Model&, Value x)>;

// The ops that a formula of a [2, 3, 6] input becomes. Its values must not change.
Census censusOf(const Formula& formula) {
  Model m;
  m.output(formula(m, m.input({2, 3, 6})));
  EXPECT_TRUE(m.normalizes());
  return m.census();
}

Value power(Model& m, Value x, double exponent) {
  return m.apply(Function::Pow, {x, m.real(exponent)});
}

Value onePlusErf(Model& m, Value x, double divisor = std::numbers::sqrt2) {
  return m.add(m.apply(Function::Erf, {m.div(x, m.real(divisor))}), m.real(1));
}

Value deviationOf(Model& m, Value x, int64_t dim) {
  return m.apply(Function::Sqrt, {m.add(m.mean(power(m, x, 2), dim), m.real(0.01))});
}

TEST(Activations, GeluIsFoundInAnyBracketing) {
  const Census gelu{{"gelu", 1}};
  EXPECT_EQ(
      censusOf([](Model& m, Value x) { return m.mul(m.mul(x, onePlusErf(m, x)), m.real(0.5)); }),
      gelu);
  EXPECT_EQ(
      censusOf([](Model& m, Value x) { return m.mul(x, m.div(onePlusErf(m, x), m.real(2))); }),
      gelu);
  EXPECT_EQ(censusOf([](Model& m, Value x) {
              const Value scaled = m.mul(x, m.real(3));
              return m.mul(m.mul(m.real(0.5), scaled), onePlusErf(m, scaled));
            }),
            (Census{{"mul", 1}, {"gelu", 1}}));
}

TEST(Activations, TanhGeluIsFoundWithOrWithoutAPower) {
  for (const bool hasPower : {true, false}) {
    const Census census = censusOf([&](Model& m, Value x) {
      const Value cubic = m.real(0.044715);
      const Value inner = hasPower ? m.add(x, m.mul(cubic, power(m, x, 3)))
                                   : m.mul(x, m.add(m.real(1), m.mul(m.mul(cubic, x), x)));
      const Value gate = m.apply(Function::Tanh, {m.mul(inner, m.real(0.7978845608))});
      return m.mul(m.mul(x, m.real(0.5)), m.add(m.real(1), gate));
    });
    EXPECT_EQ(census, (Census{{"gelutanh", 1}}));
  }
}

TEST(Activations, SiluIsFound) {
  EXPECT_EQ(censusOf([](Model& m, Value x) { return m.mul(m.apply(Function::Sigmoid, {x}), x); }),
            (Census{{"silu", 1}}));
}

TEST(Activations, OtherConstantsAndOtherOperandsAreLeftAlone) {
  EXPECT_TRUE(censusOf([](Model& m, Value x) {
                return m.mul(m.mul(x, onePlusErf(m, x, 1.41)), m.real(0.5));
              }).contains("erf"));
  EXPECT_TRUE(censusOf([](Model& m, Value x) {
                return m.mul(m.mul(x, onePlusErf(m, x)), m.real(0.6));
              }).contains("erf"));
  EXPECT_TRUE(censusOf([](Model& m, Value) {
                const Value square = m.input({4, 4});
                return m.mul(m.builder.transpose(square, {1, 0}),
                             m.apply(Function::Sigmoid, {square}));
              }).contains("sigmoid"));
}

TEST(Norms, PyTorchsLayerNormIsFoundOverAnyDimension) {
  for (const int64_t dim : {1, 2}) {
    const Census census = censusOf([&](Model& m, Value x) {
      const Shape shape = dim == 1 ? Shape{3, 1} : Shape{6};
      const Value centered = m.sub(x, m.mean(x, dim));
      const Value unit = m.div(centered, deviationOf(m, centered, dim));
      return m.add(m.add(m.mul(unit, m.parameter(shape)), m.parameter(shape)), x);
    });
    EXPECT_EQ(census, (Census{{"layer_norm", 1}, {"add", 1}}));
  }
}

TEST(Norms, TwoOfOneValueAreBothFound) {
  const Census census = censusOf([](Model& m, Value x) {
    const auto norm = [&] {
      const Value centered = m.sub(x, m.mean(x, 2));
      const Value unit = m.div(centered, deviationOf(m, centered, 2));
      return m.add(m.mul(unit, m.parameter({6})), m.parameter({6}));
    };
    m.output(norm());
    return norm();
  });
  EXPECT_EQ(census, (Census{{"layer_norm", 2}}));
}

TEST(Norms, KerasLayerNormIsFound) {
  const Census census = censusOf([](Model& m, Value x) {
    const Value mean = m.mean(x, 2);
    const Value variance = m.sub(m.mean(m.mul(x, x), 2), m.mul(mean, mean));
    const Value root = m.apply(Function::Sqrt, {m.add(variance, m.real(1e-3))});
    const Value weight = m.mul(m.div(m.real(1), root), m.parameter({6}));
    const Value shift = m.add(m.mul(m.apply(Function::Neg, {mean}), weight), m.parameter({6}));
    return m.add(m.mul(x, weight), shift);
  });
  EXPECT_EQ(census, (Census{{"layer_norm", 1}}));
}

TEST(Norms, RmsNormIsFoundBareOrWithAComputedScaleOrABias) {
  const auto unit = [](Model& m, Value x) {
    return m.mul(x, power(m, m.add(m.mean(m.mul(x, x), 2), m.real(1e-6)), -0.5));
  };
  EXPECT_EQ(censusOf(unit), (Census{{"rms_norm", 1}}));
  EXPECT_EQ(censusOf([&](Model& m, Value x) {
              return m.mul(unit(m, x), m.add(m.real(1), m.parameter({6})));
            }),
            (Census{{"rms_norm", 1}, {"add", 1}}));
  EXPECT_EQ(censusOf([&](Model& m, Value x) { return m.add(unit(m, x), m.parameter({6})); }),
            (Census{{"rms_norm", 1}}));
}

TEST(Norms, AMeanOverOtherDimensionsDoesNotCenter) {
  const Census census = censusOf([](Model& m, Value) {
    const Value x = m.input({4, 4});
    const Value centered = m.sub(x, m.mean(x, 0));
    return m.div(centered, deviationOf(m, centered, 1));
  });
  EXPECT_TRUE(census.contains("rms_norm"));
}

TEST(Norms, OtherStatisticsAreLeftAlone) {
  EXPECT_TRUE(censusOf([](Model& m, Value x) {
                const Value centered = m.sub(x, m.mean(x, 2));
                const Value sum = m.reduce(ir::Combiner::Sum, power(m, centered, 2), 2);
                return m.div(centered, m.apply(Function::Sqrt, {m.div(sum, m.real(5))}));
              }).contains("sqrt"));
  EXPECT_TRUE(censusOf([](Model& m, Value x) {
                return m.div(x, m.add(deviationOf(m, x, 2), m.real(0.1)));
              }).contains("sqrt"));
  EXPECT_TRUE(censusOf([](Model& m, Value) {
                const Value x = m.input({4, 4});
                return m.div(x, m.builder.transpose(deviationOf(m, x, 1), {1, 0}));
              }).contains("sqrt"));
}

// Beside values that are large for their spread, the last 0.001% of their mean matters.
TEST(Norms, AlmostAllOfTheMeanDoesNotCenter) {
  const Census census = censusOf([](Model& m, Value x) {
    const Value almost = m.sub(x, m.mul(m.mean(x, 2), m.real(0.99999)));
    return m.div(almost, deviationOf(m, almost, 2));
  });
  EXPECT_FALSE(census.contains("layer_norm"));
}

TEST(Softmax, IsFoundWhenSpelledOut) {
  const Census census = censusOf([](Model& m, Value x) {
    const Value powers = m.apply(Function::Exp, {m.sub(x, m.reduce(ir::Combiner::Max, x, 1))});
    return m.div(powers, m.reduce(ir::Combiner::Sum, powers, 1));
  });
  EXPECT_EQ(census, (Census{{"softmax", 1}}));
}

TEST(Softmax, KeepsAShiftAlongAnotherDimension) {
  const Census census = censusOf([](Model& m, Value x) {
    const Value powers = m.apply(Function::Exp, {m.sub(x, m.reduce(ir::Combiner::Max, x, 2))});
    return m.div(powers, m.reduce(ir::Combiner::Sum, powers, 1));
  });
  EXPECT_EQ(census, (Census{{"reduce_max", 1}, {"sub", 1}, {"softmax", 1}}));
}

}  // namespace
}  // namespace partita::testing
