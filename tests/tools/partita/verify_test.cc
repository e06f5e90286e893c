#include <cmath>

#include "compiler/verify/comparison.h"
#include "tests/base/tensors/tensors.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class Verify : public CommandTest {};

template <class T>
HostTensor tensorOf(DType type, const std::vector<T>& values) {
  return makeTensor("x", type, {std::ssize(values)}, values);
}

Comparison compare(const std::vector<float>& have, const std::vector<float>& want,
                   DType dtype = DType::F32) {
  return compareTensors(tensorOf(DType::F32, have), tensorOf(DType::F32, want), dtype);
}

TEST(Comparison, TheErrorIsAFractionOfTheLargestValue) {
  const Comparison comparison = compare({-8, 1.25, 2}, {-8, 1, 2});
  EXPECT_EQ(comparison.error, 0.25 / 8);
  EXPECT_EQ(comparison.worst, 1);
  EXPECT_FALSE(comparison.agrees());
  EXPECT_TRUE(compare({-8, 1.25, 2}, {-8, 1, 2}, DType::BF16).agrees());
  EXPECT_TRUE(compare({0, 0}, {0, 0}).agrees());
  EXPECT_FALSE(compare({0, 1e-9}, {0, 0}).agrees());
}

TEST(Comparison, MaskValuesHideNothing) {
  EXPECT_TRUE(compare({-INFINITY, -3e38, 1}, {-INFINITY, -3e38, 1}).agrees());
  EXPECT_FALSE(compare({-INFINITY, -3e38, 2}, {-INFINITY, -3e38, 1}).agrees());
  EXPECT_FALSE(compare({INFINITY, 1}, {-INFINITY, 1}).agrees());
}

TEST(Comparison, ANanNeverAgrees) {
  EXPECT_FALSE(compare({1, NAN, 1}, {1, 1, 1}).agrees());
  EXPECT_FALSE(compare({1, 1}, {NAN, 1}).agrees());
  EXPECT_FALSE(compare({NAN, 1}, {NAN, 1}).agrees());
  EXPECT_TRUE(compare({NAN, 1}, {NAN, 1}).isNanInBoth());
  EXPECT_EQ(compare({NAN, 2}, {NAN, 1}).worst, 1);
}

TEST(Comparison, IntegersMustBeEqual) {
  EXPECT_FALSE(compareTensors(tensorOf<int64_t>(DType::I64, {50'001}),
                              tensorOf<int64_t>(DType::I64, {50'000}), DType::BF16)
                   .agrees());
}

TEST_F(Verify, AgreesOnRandomTokensAndMasks) {
  const Outcome outcome = succeed(Words{"verify", inCases("roberta_classifier/hf"), "--devices",
                                        "3", "--random-strategy", "2"} +
                                  textDims());
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("logits .* agrees"), Not(HasSubstr("DIFFERS"))));
}

TEST_F(Verify, NamesTheOpWhoseCollectiveIsBroken) {
  const std::string whole = "=((1,1),(1,1))";
  const Outcome outcome =
      call({"verify", sixMatmul(), "--devices", "2", "--inputs",
            inCases("six_matmul/inputs.safetensors"), "--shard", "matmul[1256]" + whole, "--shard",
            "matmul3=((1,1),(1,2))", "--shard", "matmul4=((1,2),(2,1))"},
           {"LD_PRELOAD=" BROKEN_ALL_REDUCE});
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("DIFFERS"),
                                 HasSubstr("first op that differs is matmul4=((1,2),(2,1))")));
}

TEST_F(Verify, NamesTheOpThatGivesNanInALaterBatch) {
  write("root.mlir", R"(func.func @step() {
    %x = partita.input "x" {shape = array<i64: 2>, file_type = "f32"} : tensor<2xf32>
    %a = partita.elementwise neg "a->a" (%x) {partita.name = "minus"} : (tensor<2xf32>) -> tensor<2xf32>
    %b = partita.elementwise sqrt "a->a" (%a) {partita.name = "root"} : (tensor<2xf32>) -> tensor<2xf32>
    %c = partita.elementwise exp "a->a" (%b) {partita.name = "power"} : (tensor<2xf32>) -> tensor<2xf32>
    partita.output "y" = %c {shape = array<i64: 2>, file_type = "f32"} : tensor<2xf32>
    return
  })");
  writeTensors(at("x.safetensors"), {tensorOf<float>(DType::F32, {-1, -4, -9, -16, 25})});
  const Outcome outcome = call({"verify", "root.mlir", "--inputs", "x.safetensors"});
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("element [4] is NaN"), HasSubstr("gives NaN is root=")));
}

TEST_F(Verify, RefusesBadInputsBeforeBuilding) {
  fakeTool("cmake", "exit 1");
  expectRefusal({"verify", sixMatmul(), "--inputs", inCases("gpt2/inputs.safetensors"),
                 "--save-strategy", "saved"},
                {"gpt2/inputs.safetensors", "missing"});
}

}  // namespace
}  // namespace partita::testing
