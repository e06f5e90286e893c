// Whole models: their results, names, dimensions and functions.

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

using ::testing::ElementsAre;
using Dims = std::map<std::string, int64_t>;

class OnnxCase : public OnnxTest, public ::testing::WithParamInterface<std::string> {};

TEST_P(OnnxCase, MatchesItsFrameworkAndKeepsNothingDead) {
  const std::string name = std::filesystem::path(GetParam()).parent_path();
  const ir::NamedTensors inputs = readNamedTensors(casePath(name) / "inputs.safetensors");
  const Shape& first = inputs.begin()->second.shape;
  options.fallbackDims = {{"batch", first[0]}, {"seq", first[1]}};
  importFile(casePath(GetParam()));
  EXPECT_TRUE(matchesCase(ir::interpret(graph->module, inputs), name));

  std::set<std::string> names;
  for (ir::FactorOp op : ir::bodyOf(graph->module).getOps<ir::FactorOp>()) {
    EXPECT_FALSE(op->use_empty()) << ir::nameOf(op);
    EXPECT_TRUE(names.insert(ir::nameOf(op)).second) << ir::nameOf(op);
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, OnnxCase,
                         ::testing::Values("awkward_ops/model.onnx", "bert/model.onnx",
                                           "bert/model_legacy.onnx", "gpt2/model.onnx",
                                           "gpt2/model_legacy.onnx", "keras_einsum_mlp/model.onnx",
                                           "keras_mixed_layers/model.onnx", "llama/model.onnx",
                                           "llama/model_legacy.onnx",
                                           "roberta_classifier/model.onnx",
                                           "roberta_classifier/model_opset23.onnx",
                                           "six_matmul/model.onnx", "six_matmul_edited/model.onnx"),
                         [](const auto& info) {
                           std::string name = info.param.substr(0, info.param.find('.'));
                           std::ranges::replace(name, '/', '_');
                           return name;
                         });

class OnnxGraph : public OnnxTest {
 protected:
  // The shapes that a user's tuples for the op count.
  std::vector<Shape> declaredShapes(const std::string& name) const {
    const ir::FactorRule rule = ir::plainRule(opNamed(name));
    std::vector<Shape> shapes;
    for (const std::vector<ir::Factors>& operand : ir::declaredDimsOf(opNamed(name))) {
      Shape& shape = shapes.emplace_back();
      for (const ir::Factors& dim : operand) shape.push_back(rule.sizeOf(dim));
    }
    return shapes;
  }
};

TEST_F(OnnxGraph, TheMainOpOfANodeHasItsName) {
  importFile(casePath("awkward_ops/model.onnx"));
  EXPECT_EQ(ir::kindOf(opNamed("h_op")), "dot");
  EXPECT_EQ(ir::kindOf(opNamed("h_op/add")), "add");
  EXPECT_EQ(ir::kindOf(opNamed("mean_op")), "reduce_sum");
  EXPECT_EQ(ir::kindOf(opNamed("argmax_op")), "argmax");
  EXPECT_EQ(ir::kindOf(opNamed("norm_op")), "layer_norm");
  EXPECT_EQ(ir::kindOf(opNamed("w")), "parameter");
  EXPECT_EQ(countOps(graph->module, "parameter"), 3);
}

TEST_F(OnnxGraph, ANodeThatChangesNothingRenamesNothing) {
  import({"(float[2] x) => (float[2] y) { a = Relu(x) b = Cast<to = 1>(a) y = Identity(b) }"});
  EXPECT_EQ(ir::kindOf(opNamed("Relu_a")), "relu");
}

TEST_F(OnnxGraph, NodesThatShareANameAreNumberedAroundOtherNodes) {
  import({"(float[2] x) => (float[2] y) {}", 18, R"(graph {
    node { name: 'n' op_type: 'Relu' input: 'x' output: 'a' }
    node { name: 'n' op_type: 'Neg' input: 'a' output: 'b' }
    node { name: 'n_2' op_type: 'Exp' input: 'b' output: 'y' } })"});
  EXPECT_EQ(ir::kindOf(opNamed("n")), "relu");
  EXPECT_EQ(ir::kindOf(opNamed("n_2")), "exp");
  EXPECT_EQ(ir::kindOf(opNamed("n_3")), "neg");
}

TEST_F(OnnxGraph, TuplesCountOperandsAsTheNodeHasThem) {
  import({R"((float[2,3] a, float[5,3] b, float[5] c, float[2,3,24] q, float[2,7,8] k, bool[3,7] m)
             => (bool[2,5] y, float[2,3,24] z) {
               p = Gemm<transB = 1>(a, b, c)
               r = Reciprocal(p)
               y = Greater(r, c)
               z = Attention<q_num_heads = 6, kv_num_heads = 2>(q, k, k, m) })",
          23});
  EXPECT_THAT(declaredShapes("Gemm_p"), ElementsAre(Shape{2, 3}, Shape{5, 3}));
  EXPECT_THAT(declaredShapes("Reciprocal_r"), ElementsAre(Shape{2, 5}));
  EXPECT_THAT(declaredShapes("Greater_y"), ElementsAre(Shape{2, 5}, Shape{5}));
  EXPECT_THAT(declaredShapes("Attention_z"),
              ElementsAre(Shape{2, 3, 24}, Shape{2, 7, 8}, Shape{2, 7, 8}, Shape{3, 7}));
}

TEST_F(OnnxGraph, MetadataPinsStrategies) {
  import({"(float[2] x) => (float[2] y) { y = Relu(x) }", 18,
          "metadata_props { key: 'author' value: 'x' }"
          "metadata_props { key: 'partita.shard.Relu_y' value: '((2,),)' }"});
  EXPECT_THAT(ir::pinsOf(graph->module), ElementsAre("Relu_y=((2,),)"));
}

TEST_F(OnnxGraph, AHugeMaskIsNeverWorkedOut) {
  options.dims = {{"seq", 1 << 20}};
  import({R"((float[seq] x) => (float[seq,seq] y) <int64 zero = {0}, int64 one = {1}> {
               n = Size(x)
               s = Shape(x)
               square = Concat<axis = 0>(s, s)
               ones = ConstantOfShape<value = float[1] {1}>(square)
               mask = Trilu(ones)
               i = Range(zero, n, one)
               f = Cast<to = 1>(i)
               y = Mul(mask, f) })"});
  EXPECT_EQ(ir::shapeOf(opNamed("Mul_y")->getResult(0)), (Shape{1 << 20, 1 << 20}));
  for (ir::ConstantOp constant : ir::bodyOf(graph->module).getOps<ir::ConstantOp>()) {
    EXPECT_EQ(constant.getValue().size(), 1);
  }
}

TEST_F(OnnxGraph, AScaleFromAShapeIsOneConstant) {
  import({R"((float[16] x) => (float[16] y) {
               n = Size(x) f = Cast<to = 1>(n) r = Sqrt(f) y = Div(x, r) })"});
  EXPECT_EQ(ir::splatOf(opNamed("Div_y")->getOperand(1)), 4);
}

TEST_F(OnnxGraph, FlagsBeatFallbacksAndUnnamedDimensionsGoByPosition) {
  options.dims = {{"batch", 2}, {"x.1", 3}};
  options.fallbackDims = {{"batch", 9}, {"seq", 4}, {"other", 5}};
  import({"(float[batch,?,seq] x) => (float y) { y = Relu(x) }"});
  EXPECT_EQ(bound, (Dims{{"batch", 2}, {"x.1", 3}, {"seq", 4}}));
  EXPECT_EQ(ir::shapeOf(opNamed("x")->getResult(0)), (Shape{2, 3, 4}));
}

TEST_F(OnnxGraph, AnEmptyPastNeedsNoInput) {
  options.dims = {{"past", 0}};
  import({"(float[past,1] cache, float[2,1] x) => (float y) { y = Concat<axis = 0>(cache, x) }"});
  EXPECT_TRUE(gives({2, 1}, {1, 2}, {{"x", ir::Tensor::ofReals(DType::F32, {2, 1}, {1, 2})}}));
}

TEST_F(OnnxGraph, FunctionsNestAndPassAttributes) {
  import({R"(() => (float[2] y) <float[2] v = {-8, 1}> {
               a = local.Outer<slope = 0.5>(v)
               y = local.Inner(a) }
             <domain: "local", opset_import: ["": 18, "local": 1]>
             Outer<slope>(x) => (y) { y = local.Inner<rate: float = @slope>(x) }
             <domain: "local", opset_import: ["": 18]>
             Inner<rate>(x, floor) => (y) {
               c = Clip(x, floor)
               y = LeakyRelu<alpha: float = @rate>(c) })"});
  EXPECT_TRUE(gives({2}, {-0.04, 1}));
  EXPECT_EQ(ir::kindOf(opNamed("Outer_a/Inner_y/LeakyRelu_y")), "select");
}

TEST_F(OnnxGraph, FunctionsHaveOverloadsAndDefaults) {
  using namespace std::string_literals;
  // These fields are newer than the classes at hand, so they are spelled out.
  const std::string reference = field(1, "axis") + field(21, "along");
  const std::string byDefault = field(1, "along") + "\x18\x00\xa0\x01\x02"s;  // i: 0, type: INT
  const auto function = [&](const std::string& overload, const std::string& op) {
    const std::string node = field(1, "x") + field(2, "y") + field(4, op) + field(5, reference);
    return field(25, field(1, "F") + field(4, "x") + field(5, "y") + field(7, node) +
                         field(10, "local") + field(11, byDefault) + field(13, overload));
  };
  const std::string call =
      field(1, "m") + field(2, "y") + field(4, "F") + field(7, "local") + field(8, "flat");
  importFile(write("model.onnx", serialize({"() => (float y) <float[2,1] m = {1, 2}> {}"}) +
                                     field(7, field(1, call)) + function("flat", "Flatten") +
                                     function("soft", "Softmax")));
  EXPECT_TRUE(gives({1, 2}, {1, 2}));
}

TEST_F(OnnxGraph, TooLargeAColumnDoesNotReadTheNextRow) {
  import({"(int64[2] at) => (float y) <float[2,2] m = {1, 2, 3, 4}> { y = GatherND(m, at) }"});
  EXPECT_THROW(
      ir::interpret(graph->module, {{"at", ir::Tensor::ofIntegers(DType::I64, {2}, {0, 2})}}),
      Error);
}

using OnnxTraining = OnnxTest;

TEST_F(OnnxTraining, DropoutNodesDropAtTheirRatesOrTheJobs) {
  const auto ratesOf = [&](const std::string& nodes, int opset = 18) {
    import(
        {"(float[4] x) => (float y) <bool yes = {1}, float rate = {0.25}> {" + nodes + "}", opset});
    std::vector<double> rates;
    for (ir::DropoutOp op : ir::bodyOf(graph->module).getOps<ir::DropoutOp>()) {
      rates.push_back(op.getRate().convertToDouble());
    }
    return rates;
  };
  const std::string three =
      "a, unread = Dropout(x, rate, yes) b = Dropout(a, rate) y = Dropout(b, , yes)";
  options.training = TrainingJob();
  EXPECT_THAT(ratesOf(three), ::testing::ElementsAre(0.25, 0.5));
  EXPECT_THAT(ratesOf("y = Dropout<ratio = 0.75>(x)", 11), ::testing::ElementsAre(0.75));
  EXPECT_THAT(refusalOf({"(float[4] x) => (bool y) <bool yes = {1}> { a, y = Dropout(x, , yes) }"}),
              mentions("its mask is read"));
  options.training = {.dropout = 0.125};
  EXPECT_THAT(ratesOf(three), ::testing::ElementsAre(0.125, 0.125, 0.125));
  options.training = {.dropout = 0};
  EXPECT_THAT(ratesOf(three), ::testing::IsEmpty());
}

}  // namespace
}  // namespace partita::testing
