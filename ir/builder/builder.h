#pragma once

#include "base/program/manifest.h"
#include "ir/builder/term_builder.h"

namespace partita::ir {

struct ParameterSpec {
  std::string name;
  Shape shape;
  DType fileType = DType::F32;
  std::string file;  // An absolute path, or empty if the model has no weights.
  int64_t offset = 0;
  // For when it is drawn at random.
  Initializer initializer = Initializer::Normal;
  double deviation = 0.02;
  bool isFresh = false;  // It is drawn even though the other weights are read.
};

struct AttentionSpec {
  // Query, key, value, perhaps a mask, and then perhaps sinks: "bikgd,bjkd,bjke,bj,kg->bikge".
  std::string equation;
  std::string queries;  // The letters of the queries' positions.
  double scale = 1;
  bool causal = false;
  int64_t window = 0;
  double softCap = 0;  // 0 for none.
  // The equation then ends with the documents of the queries and of the keys, after a mask.
  bool packed = false;
  double dropout = 0;  // Of the weights.
};

// Builds a one-device graph with NumPy's conventions. Dimensions count from 0, or back from -1. No
// tensor may be empty. Bad shapes throw an Error that names the scope.
class Builder : public TermBuilder {
 public:
  using Value = mlir::Value;
  using Dims = std::vector<int64_t>;
  using TermBuilder::cast;
  using TermBuilder::dot;
  using TermBuilder::reduce;
  using TermBuilder::TermBuilder;

  // Gives the op that made `value` a name of its own.
  static Value name(Value value, llvm::StringRef name);

  Value input(const std::string& name, const Shape& shape, DType fileType,
              std::optional<int64_t> fill = std::nullopt);
  Value parameter(const ParameterSpec& spec);
  void output(const std::string& name, Value value, DType fileType);
  Value scalar(double value, DType type = DType::F32);
  Value iota(int64_t size) { return iotaOfShape({size}); }

  Value elementwise(Function function, const std::vector<Value>& operands);
  Value cast(Value value, DType type);
  Value transpose(Value value, const Dims& order);
  Value broadcast(Value value, const Shape& shape);
  Value reshape(Value value, const Shape& shape);
  Value slice(Value value, int64_t dim, int64_t start, int64_t count, int64_t step = 1);
  Value concatenate(const std::vector<Value>& values, int64_t dim);

  // Equations are einsums, in which a dimension of size 1 broadcasts.
  Value dot(llvm::StringRef equation, Value lhs, Value rhs);
  Value matmul(Value lhs, Value rhs);
  Value gather(llvm::StringRef equation, Value table, Value indices, bool wrap);
  // numpy.take.
  Value take(Value table, Value indices, int64_t dim, bool wrap);
  // Returns `value` itself if the rate is 0. The scope's name picks the random stream.
  Value dropout(Value value, double rate);
  // The classes are the last dimension of the logits.
  Value crossEntropy(Value logits, Value labels);
  Value attention(const AttentionSpec& spec, const std::vector<Value>& operands);

  // The reduced dimensions are dropped.
  Value reduce(Combiner combiner, Value value, const Dims& dims);
  Value argmax(Value value, int64_t dim, bool smallest, bool last);
  Value cumsum(Value value, int64_t dim);
  Value softmax(Value value, const Dims& dims, bool log = false);
  // x, and perhaps a scale and then a bias that broadcast to it.
  Value norm(const std::vector<Value>& operands, const Dims& dims, double epsilon, bool centered);

  // For building other ops in the same way.
  static Term plain(Value value);
  std::vector<Term> labelled(const FactorMap& map, const std::vector<Value>& values) const;
  FactorMap parseEquation(llvm::StringRef equation, size_t operands) const;

 private:
  int factorOf(Value value, int64_t dim) const;
  Factors factorsOf(Value value, const Dims& dims) const;
  // Lines the values up at their last dimensions; the result's factors count from 0.
  std::vector<Term> aligned(const std::vector<Value>& values) const;
};

}  // namespace partita::ir
