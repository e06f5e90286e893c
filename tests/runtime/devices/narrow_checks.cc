// Products with narrow weights, and their widening. Codes and scales are random bits, which are
// read here by the formats' definitions.

#include <bit>
#include <cmath>
#include <random>

#include "base/support/error.h"
#include "tests/runtime/devices/expert_cases.h"

namespace partita::selftest {
namespace {

using enum DType;
using enum NarrowFormat;

// A float of sign, exponent and fraction, without infinities.
double floatOf(uint32_t code, int exponentBits, int fractionBits) {
  const uint32_t fraction = code % (1U << fractionBits);
  const auto exponent = static_cast<int>((code >> fractionBits) % (1U << exponentBits));
  const double size =
      std::ldexp(fraction + (exponent > 0 ? 1U << fractionBits : 0),
                 std::max(exponent, 1) + 1 - (1 << (exponentBits - 1)) - fractionBits);
  return code >> (exponentBits + fractionBits) != 0 ? -size : size;
}

double valueOf(NarrowFormat format, uint32_t code, uint32_t scale) {
  if (format == Int4) return (code - static_cast<double>(scale % 16)) * floatOf(scale, 5, 10);
  if (format == Mxfp4) return std::ldexp(floatOf(code, 2, 1), static_cast<int>(scale) - 127);
  return std::bit_cast<float>(scale) *
         (format == Fp8 ? floatOf(code, 4, 3) : static_cast<int8_t>(code));
}

// The bits of one that makes values of up to about a tenth.
uint32_t randomScale(NarrowFormat format, std::mt19937_64& random) {
  if (format == Int4) return 0x1c00 + random() % 0x800;
  if (format == Mxfp4) return 119 + random() % 3;
  const float largest = format == Fp8 ? 448 : 127;
  return std::bit_cast<uint32_t>(static_cast<float>(50 + random() % 100) / 1000 / largest);
}

class Weights {
 public:
  // With a group of 0, a row of eight-bit codes has one scale.
  Weights(runtime::Device& device, NarrowFormat format, int64_t rows, int64_t columns,
          int64_t group)
      : narrow{format, roundUp(columns, kNarrowGroup),
               codeBits(format) == 4 ? kNarrowGroup
               : group == 0          ? roundUp(columns, kNarrowGroup)
                                     : group},
        bytes(device, U8, rows * narrow.rowBytes()),
        columns_(columns) {}

  // Returns the values, row by row.
  std::vector<double> randomize(uint64_t seed) const {
    std::mt19937_64 random(seed);
    const NarrowFormat format = narrow.format;
    const int64_t bits = codeBits(format);
    std::vector<double> stored(bytes.count()), values;
    for (auto row = stored.begin(); row != stored.end(); row += narrow.rowBytes()) {
      uint32_t scale = 0;
      for (int64_t column = 0; column < narrow.columns; ++column) {
        if (column % narrow.group == 0) {
          scale = randomScale(format, random);
          const auto first = row + narrow.codeBytes() + column / narrow.group * scaleBytes(format);
          for (int at = 0; at < scaleBytes(format); ++at) first[at] = scale >> (8 * at) & 255;
        }
        uint32_t code = random() % (1U << bits);
        if ((format == Fp8 && code % 128 == 127) || (format == Int8 && code == 128)) code = 1;
        if (column >= columns_) code = format == Int4 ? scale % 16 : 0;
        row[column * bits / 8] += code << (column * bits % 8);
        if (column < columns_) values.push_back(valueOf(format, code, scale));
      }
    }
    bytes.set(stored);
    return values;
  }

  NarrowRows narrow;
  Array bytes;

 private:
  int64_t columns_;
};

struct Case {
  const char* name;
  DType type;
  int64_t m, n, k;
  bool isForward = true, adds = false, isWide = false;
  int64_t group = 0, batch = 1;
  bool sharesB = false;
  std::optional<RoutingCase> routed = {};  // It then gives the rows and the batch.
};

std::vector<Case> cases() {
  const RoutingCase decoding = {{2, 2, 3}, 0.2}, many = {{24, 2, 3}, 0.1};
  return {{"one row", BF16, 1, 84, 288, true, true},
          {"one long row", F16, 1, 16, 2336, true, false, true, 128},
          {"few rows", F16, 11, 21, 96, true, true, true, 32},
          {"two groups of rows", BF16, 19, 16, 160, true, false, true, 64},
          {"rows too long to stage", BF16, 16, 3, 1056},
          {"groups of 96", BF16, 2, 8, 224, true, false, false, 96},
          {"many rows, in parts", F32, 33, 70, 1000, true, true},
          {"many rows", BF16, 40, 24, 64, true, true},
          {"odd sizes", BF16, 3, 5, 37},
          {"backward", BF16, 5, 72, 24, false, true},
          {"backward, in parts", F32, 3, 75, 1000, false, false, false, 32},
          {"a batch", F16, 2, 9, 32, true, true, false, 0, 3},
          {"a batch, backward", BF16, 2, 40, 7, false, false, false, 0, 3},
          {"a batch with one weight", BF16, 2, 8, 32, true, false, false, 0, 2, true},
          {.name = "experts decode", .type = BF16, .n = 20, .k = 96, .routed = decoding},
          {"experts decode onto sums", F16, 0, 8, 32, true, true, true, 0, 1, false, decoding},
          {"experts", BF16, 0, 136, 45, true, false, false, 32, 1, false, many},
          {"experts, backward", F16, 0, 139, 40, false, true, false, 32, 1, false, many},
          {"experts", F32, 0, 9, 40, true, false, false, 0, 1, false, decoding},
          {"experts, backward", F32, 0, 70, 9, false, false, false, 32, 1, false, many}};
}

Check productCheck(runtime::Device& device, const Case& c, NarrowFormat format) {
  const RoutingCase routing = c.routed.value_or(RoutingCase{{1, 1, 1}});
  const Routed routed(device, routing);
  const int64_t rows = c.routed ? routing.routing.mostRows() : c.batch * c.m;
  const int64_t entries = c.routed ? routing.routing.experts : c.sharesB ? 1 : c.batch;
  const int64_t weightRows = c.isForward ? c.n : c.k;
  const Weights b(device, format, entries * weightRows, c.isForward ? c.k : c.n, c.group);
  const DType outType = c.isWide ? F32 : c.type;
  const Array a(device, c.type, rows * c.k), bias(device, outType, c.n);
  const Array earlier(device, outType, rows * c.n), out(device, outType, rows * c.n);
  const bool hasBias = c.adds && !c.routed;
  const auto prepare = [=](uint64_t seed) {
    const std::vector<RoutedRow> chosen = routed.draw(seed);
    const int64_t count = c.routed ? std::ssize(chosen) : rows;
    const std::vector<double> x = randomizeRows(a, seed + 1, count, c.k, c.k);
    const std::vector<double> y = b.randomize(seed + 2), biases = bias.randomize(seed + 3, 1);
    const std::vector<double> before = earlier.randomize(seed + 4, 1);
    Wanted wanted = c.adds ? Wanted(before.begin(), before.end()) : Wanted(out.count());
    for (int64_t at = 0; at < count * c.n; ++at) {
      const int64_t i = at / c.n, j = at % c.n;
      const int64_t entry = c.routed ? chosen[i].expert : i / c.m % entries;
      double sum = wanted[at].value_or(0) + (hasBias ? biases[j] : 0);
      for (int64_t l = 0; l < c.k; ++l) {
        sum += x[i * c.k + l] * y[entry * c.n * c.k + (c.isForward ? j * c.k + l : l * c.n + j)];
      }
      wanted[at] = hasBias ? std::max(sum, 0.0) : sum;
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    const auto described = [&](auto p) {
      p.type = c.type;
      p.n = p.pitchOut = c.n;
      p.k = p.pitchA = c.k;
      p.transposeB = c.isForward;
      p.pitchB = b.narrow.rowBytes();
      p.isWide = c.isWide;
      p.narrowB = b.narrow;
      return p;
    };
    const int64_t stride = weightRows * b.narrow.rowBytes();
    if (c.adds) step.copy(out.data(), earlier.data(), out.count() * byteWidth(outType));
    if (c.routed) {
      const runtime::GroupedMatmul p{
          .routing = routing.routing, .expertStride = stride, .accumulates = c.adds};
      step.experts().matmul(described(p), routed.route(step), a.data(), b.bytes.data(), out.data());
      return true;
    }
    const runtime::Matmul p{
        .batch = c.batch,
        .m = c.m,
        .strideA = c.m * c.k,
        .strideB = c.sharesB ? 0 : stride,
        .strideOut = c.m * c.n,
        .activation = hasBias ? runtime::Activation::Relu : runtime::Activation::None};
    step.matmul(described(p), a.data(), b.bytes.data(), hasBias ? bias.data() : nullptr,
                c.adds ? out.data() : nullptr, out.data());
    return true;
  };
  // The weights may be rounded to the type.
  return {concat("product with ", nameOf(format), " weights in ", nameOf(c.type), ": ", c.name),
          out, prepare, queue, toleranceOfSum(c.type)};
}

Check wideningCheck(runtime::Device& device, NarrowFormat format, DType type, int64_t firstColumn,
                    int64_t columns) {
  constexpr int64_t kWidth = 300;
  const std::vector<int64_t> rows = {2, -1, 0, 2};
  const Weights table(device, format, 3, kWidth, 128);
  const Array picks(device, I64, std::ssize(rows)), out(device, type, picks.count() * columns);
  const auto prepare = [=](uint64_t seed) {
    picks.setExactly(rows);
    const std::vector<double> values = table.randomize(seed);
    Wanted wanted;
    for (const int64_t row : rows) {
      for (int64_t at = firstColumn; at < firstColumn + columns; ++at) {
        wanted.emplace_back(row < 0 ? 0 : values[row * kWidth + at]);
      }
    }
    return wanted;
  };
  const auto queue = [=](runtime::Step& step) {
    step.widen({table.narrow, type, picks.count(), columns, firstColumn}, table.bytes.data(),
               reinterpret_cast<const int64_t*>(picks.data()), out.data());
    return true;
  };
  return {concat("widening ", nameOf(format), " to ", nameOf(type), " from column ", firstColumn),
          out, prepare, queue, type == F32 ? 2e-8 : 5e-4};
}

}  // namespace

std::vector<Check> narrowChecks(runtime::Device& device) {
  std::vector<Check> checks;
  for (const NarrowFormat format : {Int8, Int4, Fp8, Mxfp4}) {
    for (const Case& c : cases()) checks.push_back(productCheck(device, c, format));
    checks.push_back(wideningCheck(device, format, F32, 0, 300));
    checks.push_back(wideningCheck(device, format, BF16, 8, 280));
    checks.push_back(wideningCheck(device, format, F16, 3, 37));
  }
  return checks;
}

}  // namespace partita::selftest
