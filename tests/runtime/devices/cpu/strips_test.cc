// Products on strips, with every vector unit that this processor has.

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/packed_weights.h"
#include "runtime/devices/cpu/strip_products.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

using Bytes = std::vector<uint8_t>;

// A matrix's bytes, and the values that they stand for.
struct Matrix {
  Bytes bytes;
  std::vector<float> values;
};

Matrix floatsOf(DType type, int64_t count, std::mt19937& random) {
  Matrix matrix{Bytes(count * byteWidth(type))};
  visitFloatType(type, [&]<class T>(T) {
    for (int64_t at = 0; at < count; ++at) {
      const T value(std::normal_distribution<float>()(random) * (at % 50 == 0 ? 1e-5F : 1));
      std::memcpy(&matrix.bytes[at * sizeof(T)], &value, sizeof(T));
      matrix.values.push_back(static_cast<float>(value));
    }
  });
  return matrix;
}

// Any codes that loading lets through.
Matrix narrowOf(const NarrowRows& narrow, int64_t count, int64_t length, std::mt19937& random) {
  Matrix matrix{Bytes(count * narrow.rowBytes())};
  for (int64_t index = 0; index < count; ++index) {
    uint8_t* row = &matrix.bytes[index * narrow.rowBytes()];
    for (int64_t at = 0; at < narrow.codeBytes(); ++at) {
      row[at] = random();
      if (narrow.format == NarrowFormat::Fp8 && (row[at] & 0x7f) == 0x7f) --row[at];
    }
    const int64_t width = scaleBytes(narrow.format);
    for (int64_t group = 0; group < narrow.groups(); ++group) {
      const uint32_t bits = width == 1   ? 124 + random() % 4
                            : width == 2 ? random() % 0x3000
                                         : 0x3b000000 + random() % 0x1000000;
      std::memcpy(row + narrow.codeBytes() + group * width, &bits, width);
    }
    for (int64_t column = 0; column < length; ++column)
      matrix.values.push_back(narrow.valueAt(row, column));
  }
  return matrix;
}

struct Case {
  DType type;
  NarrowFormat format = NarrowFormat::None;
  int64_t count = 85, length = 812;  // Of the stored rows.
  int64_t group = 0;
  bool transposeB = true;
};

class Problem {
 public:
  static constexpr int64_t kRows = 153;

  explicit Problem(const Case& of) {
    const int64_t n = of.transposeB ? of.count : of.length, k = of.count * of.length / n;
    p = {of.type, 1, kRows, n, k, false, of.transposeB, k, of.length, n};
    p.isWide = true;
    std::mt19937 random(3);
    a = floatsOf(of.type, kRows * k, random);
    if (of.format == NarrowFormat::None) {
      b = floatsOf(of.type, n * k, random);
    } else {
      const int64_t columns = roundUp(of.length, kNarrowGroup);
      p.narrowB = {of.format, columns, of.group == 0 ? columns : of.group};
      p.pitchB = p.narrowB.rowBytes();
      b = narrowOf(p.narrowB, of.count, of.length, random);
    }
  }

  // The last `rows` rows of the result.
  std::vector<float> multiply(int64_t rows, const StripKernels& kernels = stripKernels().front()) {
    Matmul some = p;
    some.m = rows;
    std::vector<float> out(rows * p.n, NAN);
    const FinishedProduct product =
        entryOf(some, 0, &a.bytes[(kRows - rows) * p.k * byteWidth(p.type)],
                packed.rowsOf(p, b.bytes.data()), nullptr, nullptr, out.data());
    multiplyStrips({&product, 1}, kernels);
    return out;
  }

  // As a share of the product of the two vectors' lengths.
  double largestErrorOf(const std::vector<float>& out) const {
    double largest = 0;
    for (int64_t i = 0; i < kRows; i += 8) {
      for (int64_t j = 0; j < p.n; ++j) {
        double sum = 0, left = 0, right = 0;
        for (int64_t l = 0; l < p.k; ++l) {
          const double x = a.values[i * p.k + l];
          const double y = b.values[p.transposeB ? j * p.k + l : l * p.n + j];
          sum += x * y, left += x * x, right += y * y;
        }
        const double error = std::abs(out[i * p.n + j] - sum) / std::sqrt(left * right);
        largest = std::isnan(error) ? INFINITY : std::max(largest, error);
      }
    }
    return largest;
  }

  Matmul p;
  Matrix a, b;
  PackedWeights packed;
};

std::vector<Case> allCases() {
  using enum NarrowFormat;
  std::vector<Case> cases;
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    cases.push_back({type});
    cases.push_back({type, None, 17, 35});
    cases.push_back({type, None, 790, 19, 0, false});
    for (const bool transposeB : {true, false}) {
      cases.push_back({type, Int8, 85, 812, 0, transposeB});
      cases.push_back({type, Int4, 37, 869, 32, transposeB});
      cases.push_back({type, Fp8, 85, 812, 128, transposeB});
      cases.push_back({type, Mxfp4, 19, 869, 32, transposeB});
    }
  }
  cases.push_back({DType::F32, Int4, 790, 40, 32, false});
  cases.push_back({DType::BF16, Int8, 3, 590, 96});
  cases.push_back({DType::F32, Fp8, 33, 1100, 512});
  return cases;
}

TEST(Strips, GiveEachRowTheSameRightBitsInAnyBatch) {
  for (const Case& each : allCases()) {
    for (const StripKernels& kernels : stripKernels()) {
      SCOPED_TRACE(concat(kernels.name, " ", nameOf(each.type), " ", nameOf(each.format), " ",
                          each.count, " x ", each.length, each.transposeB ? "" : " the other way"));
      Problem problem(each);
      problem.p.mayPackB = each.format == NarrowFormat::None && !each.transposeB;
      const ThreadLimit alone(1);
      const std::vector<float> all = problem.multiply(Problem::kRows, kernels);
      // In bf16, integer codes meet an operand that is rounded to 16 bits.
      const bool isRounded = each.type == DType::BF16 && each.format != NarrowFormat::None;
      EXPECT_LT(problem.largestErrorOf(all), isRounded ? 2e-5 : 1e-6);

      problem.p.mayPackB = true;
      const ThreadLimit several(3);
      for (const int64_t rows : {1, 2, 3, 5, 7, 9, 16}) {
        const std::vector<float> last = problem.multiply(rows, kernels);
        EXPECT_TRUE(std::ranges::equal(last, std::span(all).last(last.size()))) << rows << " rows";
      }
    }
  }
}

TEST(Strips, KeepANanOrAnInfinityToItsRow) {
  for (const float odd : {NAN, INFINITY}) {
    Problem problem({DType::BF16, NarrowFormat::Int4, 20, 64, 32});
    const std::vector<float> before = problem.multiply(1);
    const BFloat16 value(odd);
    std::memcpy(&problem.a.bytes[((Problem::kRows - 2) * 64 + 5) * 2], &value, 2);
    const std::vector<float> after = problem.multiply(2);
    for (int64_t column = 0; column < 20; ++column) {
      EXPECT_FALSE(std::isfinite(after[column]));
      EXPECT_EQ(after[20 + column], before[column]);
    }
  }
}

TEST(Strips, SumTheLargestIntegersWithoutOverflow) {
  Problem problem({DType::BF16, NarrowFormat::Int8, 1, 2048});
  std::fill_n(problem.b.bytes.begin(), 2048, 127);
  std::ranges::fill(problem.a.bytes, 0x40);  // Each is 3.
  const float want = 3 * 2048 * problem.p.narrowB.valueAt(problem.b.bytes.data(), 0);
  EXPECT_NEAR(problem.multiply(1)[0], want, 1e-6 * want);
}

TEST(PackedWeights, GiveTheirBytesBack) {
  for (const Case& each : allCases()) {
    Problem problem(each);
    const Bytes plain = problem.b.bytes;
    problem.p.mayPackB = true;
    problem.multiply(1);
    if (each.count == 85) ASSERT_NE(problem.b.bytes, plain);
    for (int64_t row = 0; each.format != NarrowFormat::None && row < each.count; ++row) {
      Bytes read(problem.p.pitchB);
      problem.packed.readRow(&problem.b.bytes[row * read.size()], std::ssize(read), read.data());
      ASSERT_TRUE(
          std::ranges::equal(read, std::span(plain).subspan(row * read.size(), read.size())));
    }
    problem.packed.restore(&problem.b.bytes.back(), 1);
    ASSERT_EQ(problem.b.bytes, plain);
  }
}

TEST(PackedWeights, ServeAnyOfTheirRows) {
  Problem problem({DType::F32, NarrowFormat::Int8, 85, 64});
  problem.p.mayPackB = true;
  const std::vector<float> whole = problem.multiply(1);
  for (const Range range : {Range{16, 48}, {32, 85}, {0, 40}, {7, 39}, {80, 85}}) {
    Matmul part = problem.p;
    part.m = 1;
    part.n = range.size();
    std::vector<float> out(part.n);
    const FinishedProduct product =
        entryOf(part, 0, &problem.a.bytes[(Problem::kRows - 1) * part.k * sizeof(float)],
                problem.packed.rowsOf(part, &problem.b.bytes[range.begin * part.pitchB]), nullptr,
                nullptr, out.data());
    multiplyStrips({&product, 1});
    EXPECT_TRUE(std::ranges::equal(out, std::span(whole).subspan(range.begin, part.n)));
    EXPECT_EQ(problem.multiply(1), whole);
  }
}

}  // namespace
}  // namespace partita::runtime
