#include <array>
#include <cmath>

#include "base/support/error.h"
#include "tests/runtime/devices/check.h"
#include "tests/runtime/devices/routes.h"

namespace partita::selftest {
namespace {

using runtime::Activation;
using runtime::Matmul;

struct Case {
  std::string name;
  int64_t m, n, k;
  int64_t batch = 1;
  bool transposeA = false, transposeB = false;
  bool hasBias = false, hasResidual = false;
  Activation activation = Activation::None;
  int64_t pitchMultiple = 1;
  bool sharesB = false;  // Among the batch.
  int64_t shift = 0, biasShift = 0;
  bool isWide = false;
  bool addsToOut = false;  // The residual is the result's own memory.
  runtime::Fp8Operands fp8;
  bool hasScale = false;
};

std::vector<Case> cases() {
  std::vector<Case> all = {
      {"tuned", 136, 264, 128, 1, false, true, true, true},
      {"one row", 1, 72, 40},
      {"one column", 40, 1, 72},
      {"one term", 24, 40, 1},
      {"long sum", 8, 16, 4096},
      {.name = "odd sizes", .m = 7, .n = 13, .k = 5, .hasBias = true, .hasResidual = true},
      {.name = "wide pitches", .m = 24, .n = 40, .k = 16, .hasResidual = true, .pitchMultiple = 64},
      {.name = "batch", .m = 16, .n = 24, .k = 8, .batch = 5, .hasBias = true, .hasResidual = true},
      {.name = "odd batch", .m = 3, .n = 5, .k = 7, .batch = 3, .transposeB = true},
      {.name = "batch with one b", .m = 16, .n = 24, .k = 8, .batch = 3, .sharesB = true},
      {.name = "huge batch", .m = 1, .n = 2, .k = 2, .batch = 66000, .hasResidual = true},
      {.name = "misaligned", .m = 16, .n = 24, .k = 32, .hasResidual = true, .shift = 1},
      {.name = "misaligned bias", .m = 16, .n = 24, .k = 32, .hasBias = true, .biasShift = 1},
      {"no rows", 0, 8, 8},
      {"no columns", 8, 0, 8},
      {"no terms", 8, 8, 0},
      {"no terms, with an epilogue", 8, 8, 0, 2, false, false, true, true, Activation::GeluTanh}};
  for (const bool transposeA : {false, true}) {
    for (const bool transposeB : {false, true}) {
      const std::string order = concat(transposeA ? "T" : "N", transposeB ? "T" : "N");
      all.push_back({order, 24, 40, 56, 1, transposeA, transposeB});
      all.push_back({"odd n, " + order, 8, 259, 16, 2, transposeA, transposeB, true, true,
                     Activation::Relu, 8});
      all.push_back({"odd m and k, " + order, 261, 8, 259, 2, transposeA, transposeB, true, true,
                     Activation::None, 8});
      all.push_back({.name = "odd sizes and bias, " + order,
                     .m = 3,
                     .n = 5,
                     .k = 7,
                     .batch = 2,
                     .transposeA = transposeA,
                     .transposeB = transposeB,
                     .hasBias = true,
                     .biasShift = 1});
    }
  }
  // The first is planned as it adds, and the second takes the plan of "TN".
  for (const auto& [m, n, k] : {std::array{24, 40, 48}, {24, 40, 56}, {264, 8, 259}, {8, 8, 0}}) {
    all.push_back({.name = concat(k, " terms added in place"),
                   .m = m,
                   .n = n,
                   .k = k,
                   .transposeA = true,
                   .hasResidual = true,
                   .addsToOut = true});
  }
  const size_t narrow = all.size();
  for (size_t at = 0; at < narrow; ++at) {
    Case wide = all[at];
    wide.name += ", into f32";
    wide.isWide = true;
    all.push_back(std::move(wide));
  }
  for (const Activation activation : {Activation::None, Activation::Relu, Activation::GeluTanh}) {
    const char* name = activation == Activation::None   ? "plain"
                       : activation == Activation::Relu ? "ReLU"
                                                        : "GELU";
    for (const bool hasBias : {false, true}) {
      for (const bool hasResidual : {false, true}) {
        all.push_back({concat(name, hasBias ? ", bias" : "", hasResidual ? ", residual" : ""), 24,
                       40, 32, 1, false, true, hasBias, hasResidual, activation, 16});
      }
    }
  }
  return all;
}

// A layer's three products, one of them in parts, and a step of decoding.
std::vector<Case> fp8Cases() {
  using enum DType;
  std::vector<Case> all = {{.name = "FP8", .m = 136, .n = 144, .k = 160, .fp8 = {true}},
                           {.name = "FP8, one row", .m = 1, .n = 48, .k = 32, .fp8 = {true}},
                           {.name = "FP8 in parts",
                            .m = 5,
                            .n = 32,
                            .k = 16,
                            .batch = 3,
                            .sharesB = true,
                            .fp8 = {true}},
                           {.name = "FP8 gradient",
                            .m = 7,
                            .n = 16,
                            .k = 48,
                            .hasResidual = true,
                            .fp8 = {true, F8E5M2}},
                           {.name = "FP8, scaled",
                            .m = 32,
                            .n = 48,
                            .k = 64,
                            .hasResidual = true,
                            .addsToOut = true,
                            .fp8 = {true, F8E5M2},
                            .hasScale = true},
                           {.name = "FP8, scaled b",
                            .m = 16,
                            .n = 32,
                            .k = 64,
                            .fp8 = {true, F8E4M3, F8E5M2},
                            .hasScale = true}};
  for (Case& c : all) c.transposeB = true;
  return all;
}

Matmul problemOf(const Case& c, DType type) {
  Matmul p{type, c.batch, c.m, c.n, c.k, c.transposeA, c.transposeB};
  p.pitchA = roundUp(c.transposeA ? c.m : c.k, c.pitchMultiple);
  p.pitchB = roundUp(c.transposeB ? c.k : c.n, c.pitchMultiple);
  p.pitchOut = roundUp(c.n, c.pitchMultiple);
  p.strideA = (c.transposeA ? c.k : c.m) * p.pitchA;
  p.strideB = c.sharesB ? 0 : (c.transposeB ? c.n : c.k) * p.pitchB;
  p.strideOut = c.m * p.pitchOut;
  p.activation = c.activation;
  p.isWide = c.isWide;
  p.fp8 = c.fp8;
  return p;
}

double activate(Activation activation, double x) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) return std::max(x, 0.0);
  return x / 2 * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
}

Check checkOf(runtime::Device& device, const Case& c, DType type) {
  const Array scale(device, DType::F32, 1);
  Matmul p = problemOf(c, type);
  if (c.hasScale) p.fp8.scale = reinterpret_cast<const float*>(scale.data());
  const Array a(device, p.typeOfA(), p.batch * p.strideA, c.shift);
  const Array b(device, p.typeOfB(), p.batch * (p.transposeB ? p.n : p.k) * p.pitchB, c.shift);
  const Array bias(device, p.outType(), p.n, c.biasShift);
  const Array residual(device, p.outType(), p.batch * p.strideOut, c.shift);
  const Array out(device, p.outType(), residual.count(), c.shift);
  const auto prepare = [=](uint64_t seed) {
    // Sums are near 1 whatever k is.
    const double reach = 1.7 / std::pow(static_cast<double>(p.k + 1), 0.25);
    const std::vector<double> as = a.randomize(seed, reach), bs = b.randomize(seed + 1, reach);
    const std::vector<double> biases = bias.randomize(seed + 2, 1);
    const std::vector<double> residuals = residual.randomize(seed + 3, 1);
    const double gain = c.hasScale ? 0.25 : 1;
    scale.set({gain});
    Wanted wanted(out.count());
    for (int64_t entry = 0; entry < p.batch; ++entry) {
      for (int64_t i = 0; i < p.m; ++i) {
        for (int64_t j = 0; j < p.n; ++j) {
          const int64_t at = entry * p.strideOut + i * p.pitchOut + j;
          double sum = (c.hasBias ? biases[j] : 0) + (c.hasResidual ? residuals[at] : 0);
          for (int64_t l = 0; l < p.k; ++l) {
            sum += gain *
                   as[entry * p.strideA + (p.transposeA ? l * p.pitchA + i : i * p.pitchA + l)] *
                   bs[entry * p.strideB + (p.transposeB ? j * p.pitchB + l : l * p.pitchB + j)];
          }
          wanted[at] = activate(p.activation, sum);
        }
      }
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    if (c.addsToOut) step.copy(out.data(), residual.data(), out.count() * byteWidth(p.outType()));
    step.matmul(p, a.data(), b.data(), c.hasBias ? bias.data() : nullptr,
                c.hasResidual ? (c.addsToOut ? out : residual).data() : nullptr, out.data());
    return true;
  };
  const double ofWide = 2e-4;  // Tensor cores add with fewer bits than f32 has.
  const double ofHalf = c.isWide ? ofWide : type == DType::F16 ? 2e-3 : 1e-2;
  // TF32 would miss the first.
  const double ofF32 = c.fp8.exist ? 2e-3 : 3e-5;  // Those for FP8 have fewer still.
  const double tolerance = type == DType::F32 ? ofF32 : ofHalf;
  return {concat("product in ", nameOf(type), ": ", c.name), out, prepare, queue, tolerance};
}

}  // namespace

std::vector<Check> productChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    for (const Case& c : cases()) {
      if (!c.isWide || type != DType::F32) checks.push_back(checkOf(device, c, type));
    }
  }
  if (!takesFp8()) return checks;
  for (const Case& c : fp8Cases()) {
    checks.push_back(checkOf(device, c, DType::BF16));
    if (c.hasScale) checks.push_back(checkOf(device, c, DType::F32));
  }
  return checks;
}

}  // namespace partita::selftest
