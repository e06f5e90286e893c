#include "base/support/error.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

using OnnxRefusal = OnnxTest;

TEST_F(OnnxRefusal, EmptyPointerAndMissingFiles) {
  EXPECT_THAT(refusalOfFile(write("a.onnx", "")), mentions("empty"));
  EXPECT_THAT(refusalOfFile(write("a.onnx", "version https://git-lfs.github.com/spec/v1\n")),
              mentions("LFS"));
  EXPECT_THAT(refusalOfFile(folder.path() / "absent.onnx"), mentions("cannot be read"));
}

TEST_F(OnnxRefusal, AFileCutAnywhere) {
  const std::string whole = readFile(casePath("awkward_ops/model.onnx"));
  for (size_t size = 1; size < whole.size(); size += size + 40 < whole.size() ? 13 : 1) {
    EXPECT_THAT(refusalOfFile(write("cut.onnx", whole.substr(0, size))), mentions("cut off"))
        << size;
  }
}

TEST_F(OnnxRefusal, DamageGivesARefusalOrASoundGraph) {
  const std::string whole = readFile(casePath("awkward_ops/model.onnx"));
  int refused = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    refused += refusalOfFile(write("damaged.onnx", damaged)) != "(accepted)";
  }
  EXPECT_GT(refused, 50);
}

TEST_F(OnnxRefusal, AllUnknownOpsAtOnceBeforeAnythingElse) {
  EXPECT_THAT(refusalOf({R"((float[unbound] x, bool c) => (float y) {
                              a = Gilu(x)
                              b = Gilu(a)
                              d = local.Relu(b)
                              e = If<then_branch = t () => (float p) { p = Tinh(x) }>(c)
                              y = local.F(e) }
                            <domain: "local", opset_import: ["": 18]> F(x) => (z) { z = Sinc(x) })"}),
              mentions("Gilu in Gilu_a, Gilu_b", "local.Relu in Relu_d", "Tinh in Tinh_p",
                       "Sinc in Sinc_z"));
}

TEST_F(OnnxRefusal, UnboundAndSurplusDimensions) {
  const ModelText model{"(float[batch,seq,?] x) => (float y) { y = Relu(x) }"};
  options.dims = {{"batch", 2}};
  EXPECT_THAT(refusalOf(model), mentions("add --dim seq=SIZE --dim x.2=SIZE"));
  options.dims = {{"batch", 2}, {"sek", 3}};
  EXPECT_THAT(refusalOf(model), mentions("--dim sek=3", "batch, seq, x.2"));
}

TEST_F(OnnxRefusal, ASequencePastThePositions) {
  options.dims = {{"batch", 2}, {"seq", 129}};
  for (const char* model : {"gpt2/model.onnx", "gpt2/model_legacy.onnx"}) {
    EXPECT_THAT(refusalOfFile(casePath(model)), mentions("seq=129", "128 entries"));
  }
  options.dims["seq"] = 65;
  for (const char* model : {"bert/model.onnx", "bert/model_legacy.onnx"}) {
    EXPECT_THAT(refusalOfFile(casePath(model)), mentions("seq=65", "64"));
  }
}

TEST_F(OnnxRefusal, WhatANodeAsksForAndCannotHave) {
  const std::vector<std::pair<const char*, const char*>> examples = {
      {"y = Relu<alpha = 1.0>(x)", "attribute alpha is not supported"},
      {"y = Relu(x, x)", "operand 1, x, is not supported"},
      {"y, z = Relu(x)", "result 1, z, is not supported"},
      {"y = Add(x)", "operand 1 is missing"},
      {"y = Relu(z)", "\"z\" is no input"},
      {"x = Relu(x)", "x is defined twice"},
      {"y = Softmax<axis = 1.0>(x)", "axis is of the wrong type"},
      {"y = Softmax<axis = 2>(x)", "no axis 2"},
      {"y = Gelu<approximate = \"fast\">(x)", "\"fast\""},
      {"y = Cast<to = 13>(x)", "uint64"},
      {"y = Cast<to = 17>(x)", "number 17"},
      {"y = Add(x, n)", "mixes"},
      {"y = MatMul(x, x)", "[2, 3] and [2, 3]"},
      {"y = Einsum<equation = \"ij,ji\">(x, x)", "both 3 and 2"},
      {"y = Einsum<equation = \"ij->k\">(x)", "in no operand"},
      {"y = Reshape(x, n)", "depends on the values of the input n"},
      {"y = Reshape(x, five)", "cannot reshape [2, 3] to [5]"},
      {"y = Gather(x, five)", "index 5 is outside a table of 2"},
      {"y = Slice(x, five, five)", "output y: is empty"},
      {"y = Shape(x)", "is i64, but declared f32"},
      {"y = Dropout(x, , yes)", "evaluation mode"},
      {"y = ConstantOfShape(huge)", "too large"},
      {"s = Slice(huge, five, five) y = Squeeze(n, s)", "empty list of axes"},
      {"y = Pow(n, x)", "must be known when compiling"},
      {"a = Expand(five, large) s = ReduceSum(a) y = Reshape(x, s)", "to work out"},
  };
  for (const auto& [nodes, message] : examples) {
    EXPECT_THAT(refusalOf({concat("(float[2,3] x, int64[1] n) => (float y) <int64[1] five = {5}, ",
                                  "bool yes = {1}, int64[1] large = {4000000000}, ",
                                  "int64[2] huge = {4000000000, 4000000000}> {", nodes, "}")}),
                mentions(message));
  }
}

TEST_F(OnnxRefusal, ABranchThatTheInputsChoose) {
  EXPECT_THAT(refusalOf({R"((float[2] x, bool c) => (float y) {
                              y = If<then_branch = t () => (float p) { p = Neg(x) },
                                     else_branch = e () => (float q) { q = Abs(x) }>(c) })"}),
              mentions("If_y", "input c"));
}

TEST_F(OnnxRefusal, AFunctionThatCallsItself) {
  EXPECT_THAT(refusalOf({R"((float[2] x) => (float y) { y = local.F(x) }
                            <domain: "local", opset_import: ["local": 1]>
                            F(x) => (y) { y = local.F(x) })"}),
              mentions("without end"));
}

TEST_F(OnnxRefusal, AnOldOpsetAMisspeltPinAndANewHead) {
  const std::string relu = "(float[2] x) => (float[2] y) { y = Relu(x) }";
  EXPECT_THAT(refusalOf({"(float[2] x) => (float[2] y) { y = Dropout(x) }", 6}),
              mentions("opset is 6", "7"));
  EXPECT_THAT(refusalOf({relu, 18, "metadata_props { key: 'partita.shrad.x' }"}),
              mentions("partita.shrad.x"));
  options.numLabels = 2;
  EXPECT_THAT(refusalOf({relu}), mentions("--num-labels"));
}

TEST_F(OnnxRefusal, NamesCannotDriveTheTerminal) {
  const std::string message =
      refusalOf({"(float[2] x) => (float[2] y) {}", 18,
                 R"(graph { node { name: '\033[2J' op_type: 'Not' input: 'x' output: 'y' } })"});
  EXPECT_THAT(message, mentions("[2J", "does not take f32"));
  EXPECT_EQ(message.find('\033'), std::string::npos);
}

}  // namespace
}  // namespace partita::testing
