// Fused attention against the graph as it is written, where a mask leaves a query no key.

#include <cfloat>

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "tests/support/gradients.h"

namespace partita::testing {
namespace {

using ir::Function;
using mlir::Value;

constexpr int64_t kLength = 5, kWidth = 4;

enum class Form {
  Filled,           // where(kept, scores, fill)
  Added,            // scores + where(kept, 0, fill)
  Multiplied,       // scores + float(!kept) * fill
  FilledThenAdded,  // The causal part in the first way, and the padding in the second.
};

struct Masking {
  Form form;
  double fill;
  bool isCausal;
};

// The first sequence is padded on the left, and the second is all padding.
struct Masked : Graph {
  explicit Masked(const Masking& masking) {
    ir::Builder& b = builder;
    const auto heads = [&](const char* name) {
      inputs[name] = randomTensor(DType::F32, {2, kLength, kWidth}, random);
      return b.input(name, {2, kLength, kWidth}, DType::F32);
    };
    inputs["real"] =
        ir::Tensor::ofIntegers(DType::Bool, {2, 1, kLength}, {0, 0, 1, 1, 1, 0, 0, 0, 0, 0});
    const Value isReal = b.input("real", {2, 1, kLength}, DType::Bool);
    const Value isPast = b.elementwise(Function::LessEqual,
                                       {b.iota(kLength), b.reshape(b.iota(kLength), {kLength, 1})});
    const Value kept = masking.isCausal ? b.elementwise(Function::And, {isPast, isReal}) : isReal;
    const Value fill = b.scalar(masking.fill), query = heads("q");
    const auto filled = [&](Value keeps, Value x) {
      return b.elementwise(Function::Select, {keeps, x, fill});
    };
    const auto plus = [&](Value x, Value y) { return b.elementwise(Function::Add, {x, y}); };

    Value scores = b.dot("bid,bjd->bij", query, heads("k"));
    if (masking.form == Form::Filled) {
      scores = filled(kept, scores);
    } else if (masking.form == Form::Added) {
      scores = plus(scores, filled(kept, b.scalar(0)));
    } else if (masking.form == Form::Multiplied) {
      const Value hidden = b.cast(b.elementwise(Function::Not, {kept}), DType::F32);
      scores = plus(scores, b.elementwise(Function::Mul, {hidden, fill}));
    } else {
      scores = plus(filled(isPast, scores), filled(isReal, b.scalar(0)));
    }
    b.output("y", b.matmul(b.softmax(scores, {2}), heads("v")), DType::F32);
  }

  ir::NamedTensors gradients(bool normalizes) {
    EXPECT_TRUE(attachLossToAllOutputs(*this, inputs, random));
    if (normalizes) passes::runPasses(module, passes::normalizePasses({}));
    fusedOps = countOps(module, "attention");
    passes::buildTrainingStep(module, gradientJob());
    return ir::interpret(module, inputs);
  }

  std::mt19937 random{3};
  ir::NamedTensors inputs;
  int fusedOps = 0;
};

template <class Check>
void forEachMasking(const Check& check) {
  for (const Form form : {Form::Filled, Form::Added, Form::Multiplied, Form::FilledThenAdded}) {
    for (const double fill : {double{-FLT_MAX}, -1e30, -1e9, -1e4}) {
      for (const bool isCausal : {false, true}) {
        SCOPED_TRACE(concat("form ", static_cast<int>(form), ", ", fill, ", causal ", isCausal));
        const bool fills = form == Form::Filled || form == Form::FilledThenAdded;
        check(Masking{form, fill, isCausal}, /*mayFuse=*/!fills || fill <= -1e30);
      }
    }
  }
}

TEST(HiddenRows, GiveWhatTheGraphGives) {
  forEachMasking([](const Masking& masking, bool mayFuse) {
    Masked masked(masking);
    const ir::NamedTensors expected = ir::interpret(masked.module, masked.inputs);
    passes::runPasses(masked.module, passes::normalizePasses({}));
    EXPECT_EQ(countOps(masked.module, "attention"), mayFuse ? 1 : 0);
    EXPECT_TRUE(areClose(ir::interpret(masked.module, masked.inputs), expected));
  });
}

TEST(HiddenRows, HaveTheGraphsGradients) {
  forEachMasking([](const Masking& masking, bool mayFuse) {
    Masked written(masking), normalized(masking);
    EXPECT_TRUE(areCloseGradients(normalized.gradients(true), written.gradients(false)));
    EXPECT_EQ(normalized.fusedOps, mayFuse && masking.form != Form::FilledThenAdded ? 1 : 0);
  });
}

TEST(HiddenRows, AreTheMeanOfAllValuesEvenLaterOnes) {
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    for (const bool isFused : {true, false}) {
      Masked masked({Form::Filled, -FLT_MAX, true});
      passes::runPasses(masked.module,
                        passes::normalizePasses({.dtype = type, .fusedAttention = isFused}));
      double mean = 0;
      for (int64_t j = 0; j < kLength; ++j) mean += masked.inputs["v"].real(j * kWidth) / kLength;
      EXPECT_NEAR(ir::interpret(masked.module, masked.inputs).at("y").real(0), mean, 0.01);
    }
  }
}

}  // namespace
}  // namespace partita::testing
