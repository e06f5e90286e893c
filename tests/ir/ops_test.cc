// Each op's meaning, against values worked out on paper.

#include "tests/ir/support.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Function;
using Ops = OnConstants;

TEST_F(Ops, ElementwiseOperandsBroadcast) {
  EXPECT_THAT(valuesOf(builder.elementwise(Function::Add,
                                           {constant({2, 1}, {10, 20}), constant({3}, {1, 2, 3})})),
              are({11, 12, 13, 21, 22, 23}));
}

TEST_F(Ops, CopiesTransposeAndBroadcast) {
  EXPECT_THAT(valuesOf(builder.transpose(counting({2, 3}), {1, 0})), are({0, 3, 1, 4, 2, 5}));
  EXPECT_THAT(valuesOf(builder.broadcast(counting({2, 1}), {2, 2, 2})),
              are({0, 0, 1, 1, 0, 0, 1, 1}));
}

TEST_F(Ops, DotSumsOverWhatTheResultLacks) {
  EXPECT_THAT(valuesOf(builder.matmul(counting({2, 3}), counting({3, 2}))), are({10, 13, 28, 40}));
  EXPECT_THAT(valuesOf(builder.matmul(counting({3}), counting({3, 2}))), are({10, 13}));
  EXPECT_THAT(valuesOf(builder.matmul(counting({2, 1, 2}), counting({1, 2, 2}))),
              are({2, 3, 6, 11}));
  EXPECT_THAT(valuesOf(builder.dot("ab,ba->", counting({2, 2}), counting({2, 2}))), are({13}));
  EXPECT_THAT(valuesOf(builder.dot("a,b->ba", constant({2}, {1, 2}, DType::I32),
                                   constant({2}, {3, 5}, DType::I32))),
              are({3, 6, 5, 10}));
}

TEST_F(Ops, ReduceCombines) {
  const Value x = constant({2, 3}, {1, -2, 3, 4, 5, -6});
  EXPECT_THAT(valuesOf(builder.reduce(Combiner::Sum, x, {0})), are({5, 3, -3}));
  EXPECT_THAT(valuesOf(builder.reduce(Combiner::Max, x, {-1})), are({3, 5}));
  EXPECT_THAT(valuesOf(builder.reduce(Combiner::Min, x, {0, 1})), are({-6}));
  EXPECT_THAT(valuesOf(builder.reduce(Combiner::Product, x, {1})), are({-6, -120}));
  EXPECT_THAT(valuesOf(builder.reduce(Combiner::Max, constant({3}, {1, kNan, 2}), {0})),
              are({kNan}));
  EXPECT_THAT(
      valuesOf(builder.reduce(Combiner::Min, constant({2, 2}, {1, 1, 1, 0}, DType::Bool), {1})),
      are({1, 0}));
}

TEST_F(Ops, GatherLooksUp) {
  const Value table = counting({3, 2});
  EXPECT_THAT(valuesOf(builder.take(table, constant({2}, {2, 0}, DType::I64), 0, false)),
              are({4, 5, 0, 1}));
  EXPECT_THAT(valuesOf(builder.take(table, constant({2}, {-1, 0}, DType::I32), 1, true)),
              are({1, 0, 3, 2, 5, 4}));
  EXPECT_THAT(
      valuesOf(builder.gather("ab,a->a", table, constant({3}, {1, 0, 1}, DType::I64), false)),
      are({1, 2, 5}));
}

TEST_F(Ops, GatherRefusesAnIndexOutsideTheTable) {
  const auto take = [&](double index, bool wrap) {
    valuesOf(builder.take(counting({3}), builder.scalar(index, DType::I64), 0, wrap));
  };
  EXPECT_THAT([&] { take(3, true); }, throwsError("the index 3 is outside a table of 3 entries"));
  EXPECT_THAT([&] { take(-1, false); }, throwsError("the index -1 is outside"));
  EXPECT_THAT([&] { take(-4, true); }, throwsError("the index -4 is outside"));
}

TEST_F(Ops, ReshapeSliceAndConcatMoveElements) {
  const Value x = counting({2, 3});
  EXPECT_THAT(valuesOf(builder.reshape(builder.transpose(x, {1, 0}), {2, 3})),
              are({0, 3, 1, 4, 2, 5}));
  EXPECT_THAT(valuesOf(builder.slice(x, 1, 1, 2)), are({1, 2, 4, 5}));
  EXPECT_THAT(valuesOf(builder.slice(x, 1, 2, 2, -2)), are({2, 0, 5, 3}));
  EXPECT_THAT(valuesOf(builder.concatenate({x, constant({2, 1}, {8, 9})}, 1)),
              are({0, 1, 2, 8, 3, 4, 5, 9}));
}

TEST_F(Ops, ConcatTakesMoreOperandsThanThereAreLetters) {
  std::vector<Value> parts(60);
  for (auto [index, part] : llvm::enumerate(parts)) part = constant({1}, {1.0 * index});
  EXPECT_EQ(valuesOf(builder.concatenate(parts, 0)), valuesOf(counting({60})));
}

TEST_F(Ops, SeveralFactorsCountByLetterWhateverTheirPlace) {
  const ir::Term x{counting({2, 3}), {1, 0}};
  const ir::Term flat = builder.create<ir::ReshapeOp>({x}, {.result = {2}, .newSizes = {{2, 6}}});
  EXPECT_THAT(valuesOf(flat.value), are({0, 3, 1, 4, 2, 5}));
  const ir::Term sums = builder.create<ir::CumSumOp>({x}, {.result = x.factors, .axes = x.factors});
  EXPECT_THAT(valuesOf(sums.value), are({0, 4, 10, 3, 8, 15}));
}

TEST_F(Ops, CumSumRuns) {
  EXPECT_THAT(valuesOf(builder.cumsum(counting({2, 3}), 1)), are({0, 1, 3, 3, 7, 12}));
}

TEST_F(Ops, SoftmaxSurvivesLargeAndMaskedValues) {
  const Value x = constant({3, 2}, {0, std::log(3), 1000, 1000, -kInfinity, 5});
  EXPECT_THAT(valuesOf(builder.softmax(x, {1})), are({0.25, 0.75, 0.5, 0.5, 0, 1}));
  EXPECT_THAT(valuesOf(builder.softmax(x, {1}, true)),
              are({-1.3862944, -0.2876821, -0.6931472, -0.6931472, -kInfinity, 0}));
}

TEST_F(Ops, NormsDivideByTheRootOfTheMeanSquarePlusEpsilon) {
  const Value x = constant({1, 2}, {1, 7});
  const Value scale = constant({2}, {5, 10});
  EXPECT_THAT(valuesOf(builder.norm({x}, {1}, 0, false)), are({0.2, 1.4}));
  EXPECT_THAT(valuesOf(builder.norm({x, scale, constant({2}, {1, 2})}, {1}, 16, true)),
              are({-2, 8}));
}

TEST_F(Ops, ArgMaxBreaksTiesAndPrefersNan) {
  const Value x = constant({2, 4}, {1, 3, 3, 1, 9, kNan, kNan, 0});
  EXPECT_THAT(valuesOf(builder.argmax(x, 1, false, false)), are({1, 1}));
  EXPECT_THAT(valuesOf(builder.argmax(x, 1, false, true)), are({2, 2}));
  EXPECT_THAT(valuesOf(builder.argmax(x, 1, true, false)), are({0, 1}));
  EXPECT_THAT(valuesOf(builder.argmax(x, 1, true, true)), are({3, 2}));
}

TEST_F(Ops, AttentionWeighsValuesByTheirKeys) {
  // The keys' weights are in the ratio 1 : 3 : 4.
  const Value query = constant({3, 1}, {2, 2, 2});
  const Value key = constant({3, 1}, {0, std::log(3), std::log(4)});
  const Value value = constant({3, 1}, {4, 0, 7});
  const auto attend = [&](bool causal, int64_t window) {
    return valuesOf(
        builder.attention({"id,jd,je->ie", "i", 0.5, causal, window}, {query, key, value}));
  };
  EXPECT_THAT(attend(false, 0), are({4, 4, 4}));
  EXPECT_THAT(attend(true, 0), are({4, 1, 4}));
  EXPECT_THAT(attend(true, 1), are({4, 0, 7}));
  const auto masked = [&](Value mask) {
    return valuesOf(builder.attention({"id,jd,je,ij->ie", "i", 0.5}, {query, key, value, mask}));
  };
  EXPECT_THAT(masked(constant({3, 3}, {1, 1, 0, 1, 0, 1, 0, 0, 0}, DType::Bool)), are({1, 6.4, 0}));
  EXPECT_THAT(masked(constant({1, 3}, {std::log(3), 0, -kInfinity})), are({2, 2, 2}));
}

TEST_F(Ops, AttentionCapsScoresBeforeTheMaskAndSharesWeightWithSinks) {
  // Under a cap of log 3, the first two keys' weights are 1 and 3.
  const Value query = constant({3, 1}, {1, 1, 1});
  const Value key = constant({2, 1}, {0, 100}), value = constant({2, 1}, {8, 4});
  const Value mask = constant({3, 2}, {0, 0, 0, std::log(5), -kInfinity, -kInfinity});
  ir::AttentionSpec spec{.equation = "id,jd,je,ij->ie", .queries = "i", .softCap = std::log(3)};
  EXPECT_THAT(valuesOf(builder.attention(spec, {query, key, value, mask})), are({5, 4.25, 0}));
  spec.equation = "id,jd,je,ij,i->ie";
  const Value sinks = constant({3}, {std::log(4), 0, 0});
  EXPECT_THAT(valuesOf(builder.attention(spec, {query, key, value, mask, sinks})),
              are({2.5, 4, 0}));
}

// Replaces every composite, attention too, by its primitives.
int decomposeAll(mlir::ModuleOp graph) {
  int count = 0;
  for (auto op : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::CompositeOp>())) {
    ir::TermBuilder builder(op.getOperation());
    const ir::Term result = builder.arrange(op.decompose(builder), ir::factorMapOf(op).result);
    op->getResult(0).replaceAllUsesWith(builder.cast(result, ir::dtypeOf(op->getResult(0))).value);
    op.erase();
    ++count;
  }
  return count;
}

TEST_F(Ops, CompositesEqualTheirDecompositions) {
  for (const OpSample& sample : opSamples()) {
    const mlir::OwningOpRef<mlir::ModuleOp> one = ir::createGraph(*graph.context);
    ir::Builder into(*one);
    const ir::NamedTensors inputs = sample.build(into);
    const ir::NamedTensors expected = ir::interpret(*one, inputs);
    if (decomposeAll(*one) == 0) continue;
    EXPECT_TRUE(areClose(ir::interpret(*one, inputs), expected, toleranceFor(sample.type)));
  }
}

TEST_F(Ops, DecompositionsAgreeOnNanInfinityAndHiddenRows) {
  const Value x = constant({3, 3}, {1, kNan, kNan, -kInfinity, 2, 2, kInfinity, 0, -kInfinity});
  const Value plain = counting({3, 3});
  const Value hidden = constant({3, 3}, {0, 0, 0, 1, 0, 1, 0, 0, 0}, DType::Bool);
  const std::vector<Value> results = {
      builder.softmax(x, {1}), builder.softmax(x, {1}, true), builder.argmax(x, 1, false, false),
      builder.argmax(x, 1, true, true),
      builder.attention({"id,jd,je,ij->ie", "i", 0.1}, {plain, plain, plain, hidden})};
  for (auto [index, result] : llvm::enumerate(results)) {
    builder.output(concat("out", index), result, ir::dtypeOf(result));
  }
  const ir::NamedTensors expected = ir::interpret(graph.module, {});
  ASSERT_EQ(decomposeAll(graph.module), results.size());
  EXPECT_TRUE(areClose(ir::interpret(graph.module, {}), expected, 1e-6));
}

TEST_F(Ops, AllHaveASample) {
  std::set<std::string> sampled;
  ir::NamedTensors inputs;
  for (const OpSample& sample : opSamples()) inputs.merge(sample.build(builder));
  for (mlir::Operation& op : ir::bodyOf(graph.module)) {
    sampled.insert({op.getName().getStringRef().str(), ir::kindOf(&op)});
  }
  std::vector<std::string> wanted;
  for (const mlir::RegisteredOperationName op : graph.context->getRegisteredOperations()) {
    if (op.hasInterface<ir::FactorOp>()) wanted.push_back(op.getStringRef().str());
  }
  EXPECT_GE(wanted.size(), 12);
  for (uint32_t index = 0; index <= ir::getMaxEnumValForFunction(); ++index) {
    wanted.push_back(stringifyEnum(static_cast<Function>(index)).str());
  }
  for (uint32_t index = 0; index <= ir::getMaxEnumValForCombiner(); ++index) {
    wanted.push_back("reduce_" + stringifyEnum(static_cast<Combiner>(index)).str());
  }
  EXPECT_THAT(sampled, ::testing::IsSupersetOf(wanted));

  // Names are distinct, and inputs lie in each function's domain.
  const ir::NamedTensors outputs = ir::interpret(graph.module, inputs);
  EXPECT_EQ(std::ssize(outputs), llvm::range_size(ir::bodyOf(graph.module).getOps<ir::OutputOp>()));
  for (const auto& [name, tensor] : outputs) {
    EXPECT_TRUE(llvm::all_of(tensor.reals(), [](double x) { return std::isfinite(x); })) << name;
  }
}

}  // namespace
}  // namespace partita::testing
