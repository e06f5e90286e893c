// Grouped products. What they may not read holds NaN.

#include "base/support/error.h"
#include "tests/runtime/devices/expert_cases.h"
#include "tests/runtime/devices/routes.h"

namespace partita::selftest {
namespace {

using runtime::GroupedMatmul;
using Form = GroupedMatmul::Form;

struct Case {
  const char* name;
  RoutingCase routed;
  DType type;
  int64_t n, k;
  bool isWide = false, accumulates = false;
  int64_t padding = 0, shift = 0;
  runtime::Fp8Operands fp8;
};

std::vector<Case> cases() {
  using enum DType;
  const RoutingCase skewed = {{150, 2, 4}, 0.1, 0.75}, small = {{12, 2, 5}, 0.2};
  return {{"several tiles", skewed, BF16, 136, 72, false, false, 8},
          {"several tiles", skewed, F32, 70, 67, false, true, 3},
          {"deep", small, F16, 24, 136},
          {"deep", {{40, 2, 3}}, F32, 19, 1100},
          {"many experts", {{9, 4, 70}}, BF16, 8, 16},
          {"wide", small, BF16, 40, 24, true},
          {"wide, onto earlier sums", small, BF16, 40, 24, true, true, 8},
          {"onto earlier sums", small, BF16, 16, 40, false, true},
          {"odd sizes", small, BF16, 13, 37},
          {"odd sizes, wide", small, F16, 1, 3, true, true},
          {"misaligned", small, BF16, 16, 16, false, false, 0, 1},
          {"decoding", {{1, 3, 8}}, BF16, 72, 520},
          {"decoding", {{3, 2, 3}, 0.2}, F32, 36, 132, false, true, 4},
          {"decoding, wide", {{4, 2, 2}}, F16, 8, 8, true},
          {"decoding, odd sizes", {{2, 2, 3}}, F32, 7, 21},
          {"no row of this rank", {{12, 2, 3}, 1}, BF16, 16, 8},
          {"no tokens", {{0, 2, 3}}, BF16, 16, 8, true},
          {"no experts", {{12, 2, 0}}, BF16, 16, 8},
          {"no depth", small, BF16, 16, 0},
          {"no depth", {{2, 2, 3}}, F32, 16, 0},
          {"no columns", small, F32, 0, 8}};
}

Check checkOf(runtime::Device& device, const Case& c, Form form, bool transposeB) {
  const Routing r = c.routed.routing;
  const bool givesRows = form == Form::Rows;
  const int64_t widthB = transposeB ? c.k : c.n, weightRows = transposeB ? c.n : c.k;
  GroupedMatmul p{r, form, c.type, c.n, c.k, transposeB};
  p.pitchA = c.k + c.padding;
  p.pitchB = widthB + c.padding;
  p.pitchOut = c.n + c.padding;
  p.expertStride = weightRows * (givesRows ? p.pitchB : p.pitchOut);
  p.isWide = c.isWide;
  p.accumulates = c.accumulates;
  p.fp8 = c.fp8;

  const Routed routed(device, c.routed);
  const int64_t weights = r.experts * p.expertStride;
  const Array a(device, p.fp8.exist ? p.fp8.a : p.type, r.mostRows() * p.pitchA, c.shift);
  const Array b(device, p.fp8.exist ? p.fp8.b : p.type,
                givesRows ? weights : r.mostRows() * p.pitchB);
  const Array out(device, p.outType(), givesRows ? r.mostRows() * p.pitchOut : weights);
  const Array earlier(device, p.outType(), p.accumulates ? out.count() : 0);
  const auto prepare = [=](uint64_t seed) {
    const std::vector<RoutedRow> rows = routed.draw(seed);
    const int64_t count = std::ssize(rows), allWeightRows = r.experts * weightRows;
    const std::vector<double> x = randomizeRows(a, seed + 1, count, p.k, p.pitchA);
    const std::vector<double> y =
        randomizeRows(b, seed + 2, givesRows ? allWeightRows : count, widthB, p.pitchB);
    std::vector<double> sums = earlier.randomize(seed + 3, 1);
    sums.resize(out.count());
    for (int64_t row = 0; row < count; ++row) {
      const int64_t first = rows[row].expert * p.expertStride;
      for (int64_t l = 0; l < p.k; ++l) {
        for (int64_t j = 0; j < p.n; ++j) {
          const int64_t inWeights = first + (transposeB ? j * p.pitchB + l : l * p.pitchB + j);
          const int64_t at = givesRows ? row * p.pitchOut + j : first + l * p.pitchOut + j;
          sums[at] += x[row * p.pitchA + l] * y[givesRows ? inWeights : row * p.pitchB + j];
        }
      }
    }
    Wanted wanted(sums.begin(), sums.end());
    for (int64_t at = 0; at < out.count() && !p.accumulates; ++at) {
      if (at % p.pitchOut >= p.n || (givesRows && at >= count * p.pitchOut)) wanted[at].reset();
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    step.copy(out.data(), earlier.data(), earlier.count() * byteWidth(p.outType()));
    step.experts().matmul(p, routed.route(step), a.data(), b.data(), out.data());
    return true;
  };
  const char* kind = !givesRows ? "weights" : transposeB ? "rows by transposed weights" : "rows";
  return {.name = concat("grouped product for ", kind, ": ", c.name, ", in ", nameOf(c.type)),
          .out = out,
          .prepare = prepare,
          .queue = queue,
          .tolerance = toleranceOfSum(p.outType()) * (p.fp8.exist ? 2 : 1)};
}

}  // namespace

std::vector<Check> groupedChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const Case& c : cases()) {
    checks.push_back(checkOf(device, c, Form::Rows, false));
    checks.push_back(checkOf(device, c, Form::Rows, true));
    checks.push_back(checkOf(device, c, Form::Weights, false));
  }
  if (!takesFp8()) return checks;
  for (const DType rows : {DType::F8E4M3, DType::F8E5M2}) {
    const char* name = nameOf(rows);
    const runtime::Fp8Operands fp8{true, rows};
    for (const Case& c :
         {Case{name, {{150, 2, 4}, 0.1, 0.75}, DType::BF16, 144, 48, false, false, 16, 0, fp8},
          Case{name, {{12, 2, 5}, 0.2}, DType::BF16, 16, 144, false, true, 0, 0, fp8},
          Case{name, {{2, 3, 8}}, DType::BF16, 32, 528, false, false, 0, 0, fp8}}) {
      checks.push_back(checkOf(device, c, Form::Rows, true));
    }
  }
  return checks;
}

}  // namespace partita::selftest
