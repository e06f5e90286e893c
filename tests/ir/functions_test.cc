// Elementwise functions, against tabulated values.

#include "tests/ir/support.h"

namespace partita::testing {
namespace {

using enum ir::Function;

struct Row {
  ir::Function function;
  std::vector<double> arguments;
  double result;
};

// clang-format off
const std::vector<Row>& realRows() {
  static const std::vector<Row> rows = {
      {Neg, {2}, -2}, {Abs, {-2}, 2}, {Sign, {-0.5}, -1}, {Sign, {0}, 0}, {Sign, {kNan}, kNan},
      {Relu, {-1}, 0}, {Relu, {2}, 2}, {Relu, {kNan}, kNan},
      {Binade, {-7}, 4}, {Binade, {0.25}, 0.25}, {Binade, {0}, 0}, {Binade, {kNan}, kInfinity},
      {Rescale, {3, 0.25}, 0.75},
      {Exp, {1}, 2.7182818}, {Log, {2}, 0.6931472}, {Log, {0}, -kInfinity},
      {Expm1, {1}, 1.7182818}, {Log1p, {1}, 0.6931472}, {Log1p, {-1}, -kInfinity},
      {Log2, {8192}, 13}, {Log10, {1000}, 3},
      {Erfc, {1}, 0.1572992}, {LogGamma, {5}, 3.1780538}, {LogGamma, {-0.5}, 1.2655121},
      {Atan2, {1, -1}, 2.3561945}, {Atan2, {0, 0}, 0}, {CopySign, {2, -0.0}, -2}, {CopySign, {-2, 3}, 2},
      {Sqrt, {2}, 1.4142136}, {Rsqrt, {4}, 0.5},
      {Sin, {1}, 0.8414710}, {Cos, {1}, 0.5403023}, {Tan, {1}, 1.5574077},
      {Asin, {0.5}, 0.5235988}, {Acos, {0.5}, 1.0471976}, {Atan, {1}, 0.7853982},
      {Sinh, {1}, 1.1752012}, {Cosh, {1}, 1.5430806}, {Tanh, {1}, 0.7615942},
      {Asinh, {1}, 0.8813736}, {Acosh, {2}, 1.3169579}, {Atanh, {0.5}, 0.5493061},
      {Erf, {1}, 0.8427008}, {Floor, {-1.5}, -2}, {Ceil, {-1.5}, -1},
      {Round, {2.5}, 2}, {Round, {3.5}, 4}, {Round, {-1.75}, -2},
      {Sigmoid, {1}, 0.7310586}, {Sigmoid, {-1000}, 0}, {Silu, {2}, 1.7615942}, {Silu, {-1000}, 0},
      {Softplus, {1}, 1.3132617}, {Softplus, {1000}, 1000},
      {Gelu, {1}, 0.8413447}, {GeluTanh, {1}, 0.8411920},
      {IsNan, {kNan}, 1}, {IsNan, {kInfinity}, 0}, {IsInf, {-kInfinity}, 1}, {IsInf, {kNan}, 0},
      {Add, {2, 3}, 5}, {Sub, {2, 3}, -1}, {Mul, {2, 3}, 6}, {Div, {3, 2}, 1.5},
      {Pow, {-2, 3}, -8}, {Pow, {4, -0.5}, 0.5},
      {Max, {2, 3}, 3}, {Max, {kNan, 3}, kNan}, {Max, {3, kNan}, kNan},
      {Min, {2, 3}, 2}, {Min, {kNan, 3}, kNan}, {Min, {3, kNan}, kNan},
      {Mod, {-5.5, 2}, 0.5}, {Mod, {5.5, -2}, -0.5}, {Rem, {-5.5, 2}, -1.5},
      {Equal, {2, 2}, 1}, {Equal, {kNan, kNan}, 0}, {NotEqual, {kNan, kNan}, 1}, {NotEqual, {2, 2}, 0},
      {Less, {2, 2}, 0}, {Less, {1, 2}, 1}, {LessEqual, {2, 2}, 1}, {LessEqual, {3, 2}, 0}};
  return rows;
}

const std::vector<Row>& integerRows() {
  static const std::vector<Row> rows = {
      {Copy, {7}, 7}, {Neg, {2}, -2}, {Abs, {-2}, 2}, {Sign, {-7}, -1}, {Relu, {-7}, 0}, {Not, {5}, -6},
      {Add, {INT32_MAX, 1}, INT32_MIN}, {Sub, {2, 3}, -1}, {Mul, {65536, 65537}, 65536},
      {Div, {-7, 2}, -3}, {Div, {7, 0}, 0}, {Div, {INT32_MIN, -1}, INT32_MIN},
      {Pow, {-3, 3}, -27}, {Pow, {0, 0}, 1}, {Pow, {2, -1}, 0}, {Pow, {-1, -3}, -1},
      {Max, {-2, 1}, 1}, {Min, {-2, 1}, -2},
      {Mod, {-7, 3}, 2}, {Mod, {7, -3}, -2}, {Mod, {7, 0}, 0}, {Rem, {-7, 3}, -1},
      {And, {6, 3}, 2}, {Or, {6, 3}, 7}, {Xor, {6, 3}, 5},
      // The top bits of the first two outputs of SplitMix64 from the seed 0.
      {Hash, {0, 0}, 0xe220a839 >> 1}, {Hash, {0, 1}, 0x6e789e6a >> 1},
      {Equal, {16777217, 16777216}, 0}, {Less, {-1, 0}, 1}};
  return rows;
}

const std::vector<Row>& booleanRows() {
  static const std::vector<Row> rows = {
      {Not, {1}, 0}, {Not, {0}, 1}, {And, {1, 0}, 0}, {Or, {1, 0}, 1}, {Xor, {1, 1}, 0},
      {Select, {1, 0, 1}, 0}, {Select, {0, 0, 1}, 1}};
  return rows;
}
// clang-format on

class Functions : public OnConstants {
 protected:
  void expectRows(const std::vector<Row>& rows, DType type) {
    for (const Row& row : rows) {
      std::vector<Value> operands;
      operands.reserve(row.arguments.size());
      for (double argument : row.arguments) operands.push_back(builder.scalar(argument, type));
      EXPECT_THAT(valuesOf(builder.elementwise(row.function, operands)), are({row.result}))
          << stringifyEnum(row.function).str() << ::testing::PrintToString(row.arguments);
    }
  }
  std::vector<double> cast(const std::vector<double>& values, DType from, DType to) {
    return valuesOf(builder.cast(constant({std::ssize(values)}, values, from), to));
  }
};

TEST_F(Functions, OfReals) { expectRows(realRows(), DType::F32); }
TEST_F(Functions, OfIntegersWrapAndNeverTrap) { expectRows(integerRows(), DType::I32); }
TEST_F(Functions, OfBooleans) { expectRows(booleanRows(), DType::Bool); }

TEST_F(Functions, AllHaveATabulatedValue) {
  std::set<ir::Function> covered{Cast};
  for (const auto* rows : {&realRows(), &integerRows(), &booleanRows()}) {
    for (const Row& row : *rows) covered.insert(row.function);
  }
  EXPECT_EQ(covered.size(), ir::getMaxEnumValForFunction() + 1);
}

TEST_F(Functions, TheLowestIntegerDividesByMinusOne) {
  const Value lowest = builder.constant(ir::Tensor::ofIntegers(DType::I64, {}, {INT64_MIN}));
  const Value minusOne = builder.scalar(-1, DType::I64);
  EXPECT_THAT(valuesOf(builder.elementwise(Div, {lowest, minusOne})), are({-0x1p63}));
  EXPECT_THAT(valuesOf(builder.elementwise(Mod, {lowest, minusOne})), are({0}));
}

TEST_F(Functions, CastsTruncateSaturateWrapAndRoundToEven) {
  EXPECT_THAT(cast({-1.75, 1.75, 1e20, -1e20, kNan}, DType::F32, DType::I32),
              are({-1, 1, INT32_MAX, INT32_MIN, 0}));
  EXPECT_THAT(cast({0, 0.25, kNan}, DType::F32, DType::Bool), are({0, 1, 1}));
  EXPECT_THAT(cast({0x1p32 + 5}, DType::I64, DType::I32), are({5}));
  EXPECT_THAT(cast({257, 259}, DType::F32, DType::BF16), are({256, 260}));
  EXPECT_THAT(cast({2049, 2051, 70000}, DType::F32, DType::F16), are({2048, 2052, kInfinity}));
}

}  // namespace
}  // namespace partita::testing
