// What the CUDA runtime hands to its libraries. tests/runtime/devices checks the numbers.

#include <gmock/gmock.h>

#include "runtime/devices/cuda/portable/fused_attention.h"
#include "runtime/devices/cuda/portable/product.h"

namespace partita::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

alignas(256) std::byte memory[1 << 20];

std::vector<Product> libraryCallsFor(const Matmul& problem, const void* bias = nullptr) {
  std::vector<Product> calls;
  const auto record = [&](const Product& part) {
    calls.push_back(part);
    return true;
  };
  queueProduct(productOf(problem, memory, memory, bias, nullptr, memory), record, nullptr);
  return calls;
}

constexpr Matmul kLogits{DType::BF16, 1, 2, 50257, 8, false, true, 8, 8, 50304};

TEST(ProductRouting, SplitsAnOddVocabularyAtAMultipleOfEight) {
  const std::vector<Product> calls = libraryCallsFor(kLogits);
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0].problem.n, 50256);
  EXPECT_EQ(calls[1].problem.n, 1);
  EXPECT_EQ(calls[1].b - memory, 50256 * 8 * 2);
  EXPECT_EQ(calls[1].out - memory, 50256 * 2);
}

TEST(ProductRouting, DoesNotSplitWhereThatGainsNothing) {
  Matmul dense = kLogits, wide = kLogits;
  dense.pitchOut = 50257;
  wide.type = DType::F32;
  EXPECT_EQ(libraryCallsFor(dense).size(), 1);
  EXPECT_EQ(libraryCallsFor(wide).size(), 1);
}

TEST(ProductRouting, KeepsWhatMayFaultFromTheLibrary) {
  Matmul problem{DType::BF16, 1, 8, 8, 8, false, false, 8, 8, 8};
  EXPECT_EQ(libraryCallsFor(problem, memory + 16).size(), 1);
  EXPECT_EQ(libraryCallsFor(problem, memory + 8).size(), 0);
  problem.batch = 70000;
  for (const Product& call : libraryCallsFor(problem)) EXPECT_LE(call.problem.batch, 65535);
}

TEST(ProductRouting, LeavesOnly16BitActivationsToTheLibrary) {
  Matmul problem{DType::BF16, 1, 8, 8, 8, false, false, 8, 8, 8};
  problem.activation = Activation::GeluTanh;
  EXPECT_EQ(libraryCallsFor(problem).at(0).problem.activation, Activation::GeluTanh);
  problem.type = DType::F32;
  EXPECT_EQ(libraryCallsFor(problem).at(0).problem.activation, Activation::None);
}

// BERT-base at 64 x 128, reading from one [batch, position, 3, head, 64] tensor.
Attention bert() {
  const AttentionStrides packed{294912, 64, 0, 2304};
  return {.type = DType::BF16,
          .batch = 64,
          .heads = 12,
          .queries = 128,
          .keys = 128,
          .keyWidth = 64,
          .valueWidth = 64,
          .query = packed,
          .key = packed,
          .value = packed,
          .bias = {128, 0, 0, 0},
          .out = {98304, 64, 0, 768},
          .scale = 0.125F};
}

const AttentionOperands kOperands{memory, memory + 1536, memory + 3072, memory, memory};

template <class Change>
std::string reasonAgainst(const Change& change) {
  Attention problem = bert();
  AttentionOperands operands = kOperands;
  change(problem, operands);
  const auto answer = fuseAttention(problem, operands);
  const auto* reason = std::get_if<std::string_view>(&answer);
  return reason ? std::string(*reason) : "";
}

TEST(AttentionRouting, GivesCudnnBertsPackedHeadsAndBroadcastMask) {
  const auto fused = std::get<FusedAttention>(fuseAttention(bert(), kOperands));
  EXPECT_THAT(fused.key.sizes, ElementsAre(64, 12, 128, 64));
  EXPECT_THAT(fused.key.strides, ElementsAre(294912, 64, 2304, 1));
  ASSERT_TRUE(fused.bias);
  EXPECT_THAT(fused.bias->sizes, ElementsAre(64, 1, 1, 128));
  EXPECT_THAT(fused.bias->strides, ElementsAre(128, 128, 128, 1));
}

TEST(AttentionRouting, KeepsFromCudnnWhatItFaultsOnOrGetsWrong) {
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.type = DType::F32; }), HasSubstr("f32"));
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.keys = 0; }), HasSubstr("keys"));
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.scale = -1; }), HasSubstr("scale"));
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.keyWidth = 264; }), HasSubstr("wider"));
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.value.head = 0; }), HasSubstr("broadcast"));
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.batch = 8000; }), HasSubstr("too large"));
  const auto misaligned = HasSubstr("multiple of 8");
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.valueWidth = 12; }), misaligned);
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.out.position = 772; }), misaligned);
  EXPECT_THAT(reasonAgainst([](auto& p, auto&) { p.bias.batch = 130; }), misaligned);
  EXPECT_THAT(reasonAgainst([](auto&, auto& at) { at.key = memory + 8; }), misaligned);
}

}  // namespace
}  // namespace partita::runtime
