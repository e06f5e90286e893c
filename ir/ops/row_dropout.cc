#include "ir/ops/row_dropout.h"

#include "ir/ops/support.h"

namespace partita::ir {
namespace {

constexpr int64_t kWord = 0xffffffff, kKeyStep = 0x9e3779b9;

// Two rounds of bits = (bits ^ bits >> shift) * factor. No product outgrows 63 bits.
struct Round {
  int shift;
  int64_t factor;
};
constexpr Round kRounds[] = {{16, 0x21f0aaad}, {15, 0x735a2d97}};

// Kernels take the rate in f32.
float narrowed(double rate) { return std::min(static_cast<float>(rate), 0x1.fffffep-1F); }
int64_t thresholdOf(double rate) { return static_cast<int64_t>(narrowed(rate) * 0x1p32F); }
double gainOf(double rate) { return 1 / (1 - narrowed(rate)); }

}  // namespace

double dropoutFactor(int64_t seed, int64_t key, double rate) {
  if (seed < 0) return 1;
  int64_t bits = (seed + key * kKeyStep) & kWord;
  for (const auto& [shift, factor] : kRounds) bits = ((bits ^ (bits >> shift)) * factor) & kWord;
  return bits < thresholdOf(rate) ? 0 : gainOf(rate);
}

Term dropoutFactors(TermBuilder& builder, const Term& seeds, const Term& keys, double rate) {
  const auto with = [&](Function function, const Term& term, int64_t number) {
    return builder.apply(function, {term, builder.integer(number)});
  };
  const Term wide = builder.cast(seeds, DType::I64);
  const Term steps = with(Function::Mul, keys, kKeyStep);
  Term bits = with(Function::And, builder.apply(Function::Add, {wide, steps}), kWord);
  for (const auto& [shift, factor] : kRounds) {
    const Term high = with(Function::Div, bits, int64_t{1} << shift);
    const Term folded = builder.apply(Function::Xor, {bits, high});
    bits = with(Function::And, with(Function::Mul, folded, factor), kWord);
  }
  const Term isDropped = with(Function::Less, bits, thresholdOf(rate));
  const Term drawn =
      builder.apply(Function::Select, {isDropped, builder.real(0), builder.real(gainOf(rate))});
  return builder.apply(Function::Select, {with(Function::Less, wide, 0), builder.real(1), drawn});
}

std::string findRateFault(double rate) {
  return rate >= 0 && rate < 1 ? "" : concat("the rate ", rate, " is not in [0, 1)");
}

bool drawsRandomNumbers(mlir::Operation* op) {
  auto attention = llvm::dyn_cast<AttentionOp>(op);
  return llvm::isa<DropoutOp>(op) || (attention && attention.getDropout());
}

}  // namespace partita::ir
