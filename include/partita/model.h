#pragma once

// A network for one device, built op by op or imported.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#include "partita/options.h"
#include "partita/tensor.h"

namespace partita::v1 {

namespace detail {
class Graph;
}

// An input, a parameter or an op's result, in the model that made it.
class Value {
 public:
  Value() = default;

  // Sets the strategy of the op that made it, which only PlanOptions and a loaded strategy
  // override.
  Value shard(const Strategy& strategy) const;
  // Empty if the value could not be made.
  std::vector<int64_t> shape() const;

 private:
  friend class detail::Graph;
  std::shared_ptr<detail::Graph> graph_;
  int64_t index_ = -1;
};

// How a parameter is drawn at start-up. The values are the same under any plan.
struct Initializer {
  enum class Kind { Normal, Zeros, Ones };

  Kind kind = Kind::Normal;
  double deviation = 0.02;
};

enum class Function { Relu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Exp, Log, Sqrt, Negate };

struct AttentionOptions {
  bool causal = false;
  std::optional<double> scale;  // By default 1 / sqrt(width).
  // Broadcasts to [batch, heads, queries, keys]. Booleans keep where true; floats are added.
  std::optional<Value> mask;
};

// Which experts work on each token, and what their results count for.
struct Routes {
  Value choices;  // [tokens..., count], as topK gives them.
  Value weights;  // [tokens..., experts]. Only those of the chosen experts are read.
};

struct RouterOptions {
  enum class Scores { Softmax, Sigmoid };

  Scores scores = Scores::Softmax;  // What makes weights of the logits.
  bool normalize = true;            // Whether each token's chosen weights are scaled to sum to 1.
  // [experts]. It is added to the scores only to choose, and so gets no gradient.
  std::optional<Value> choiceBias;
};

// Each expert gives activation(x up) down or, with a gate, (activation(x gate) * (x up)) down.
struct ExpertWeights {
  std::optional<Value> gate;  // Like `up`.
  Value up;                   // [experts, width, hidden]
  Value down;                 // [experts, hidden, width]
  Function activation = Function::Silu;
};

// Ops follow NumPy: operands broadcast, and dimensions count from 0 or back from -1. Each op has a
// name of its own, which plans and strategy checkpoints go by.
//
// The first call that is at fault sets status(), and later calls do nothing. So a network needs one
// check, at its end; plan() makes that check too.
class Model {
 public:
  Model();
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  // An .onnx, .pt2 or .mlir file or a Hugging Face folder, which must stay there until it is
  // compiled. The model takes strategies, but no more ops.
  static absl::StatusOr<Model> import(const std::filesystem::path& path,
                                      const ImportOptions& options = {});

  absl::Status status() const;

  Value input(const std::string& name, const std::vector<int64_t>& shape,
              ElementType type = ElementType::F32);
  Value parameter(const std::string& name, const std::vector<int64_t>& shape,
                  const Initializer& initializer = {});
  Value parameter(const TensorView& values);
  Value scalar(double value);
  void output(const std::string& name, const Value& value);

  Value matmul(const std::string& name, const Value& lhs, const Value& rhs);
  // "bij,jk->bik": with its result and no ellipsis. Both operands have each summed letter.
  Value einsum(const std::string& name, const std::string& equation, const Value& lhs,
               const Value& rhs);
  Value add(const std::string& name, const Value& lhs, const Value& rhs);
  Value subtract(const std::string& name, const Value& lhs, const Value& rhs);
  Value multiply(const std::string& name, const Value& lhs, const Value& rhs);
  Value divide(const std::string& name, const Value& lhs, const Value& rhs);
  Value apply(const std::string& name, Function function, const Value& x);

  // These two drop the dimensions.
  Value sum(const std::string& name, const Value& x, const std::vector<int64_t>& dims);
  Value mean(const std::string& name, const Value& x, const std::vector<int64_t>& dims);
  // These three work along the last dimension.
  Value softmax(const std::string& name, const Value& x);
  Value layerNorm(const std::string& name, const Value& x, const Value& scale, const Value& bias,
                  double epsilon = 1e-5);
  Value rmsNorm(const std::string& name, const Value& x, const Value& scale, double epsilon = 1e-6);
  // Each operand is [batch, heads, positions, width].
  Value attention(const std::string& name, const Value& query, const Value& key, const Value& value,
                  const AttentionOptions& options = {});
  // The table's rows at the indices.
  Value embedding(const std::string& name, const Value& table, const Value& indices);
  // It drops only in training.
  Value dropout(const std::string& name, const Value& x, double rate);

  // The I64 indices of the `count` largest along the last dimension, largest first.
  Value topK(const std::string& name, const Value& x, int64_t count);
  // Sends each token to the `count` experts with the best logits, which are [tokens..., experts].
  Routes route(const std::string& name, const Value& logits, int64_t count,
               const RouterOptions& options = {});
  // A whole layer: the weighted sum of what each token's experts make of x [tokens..., width].
  Value experts(const std::string& name, const Value& x, const Routes& routes,
                const ExpertWeights& weights);
  // These three are for layers of other forms. Rows are [experts, tokens..., width], and 0 where a
  // token did not choose an expert. Only the chosen ones take time and memory.
  Value dispatch(const std::string& name, const Value& x, const Routes& routes);
  // Rows, or an x to dispatch, times weights [experts, width, n], plus any bias [experts, n].
  Value expertMatmul(const std::string& name, const Value& x, const Routes& routes,
                     const Value& weights, const std::optional<Value>& bias = std::nullopt);
  // The weighted sum of each token's rows: [tokens..., width].
  Value combine(const std::string& name, const Value& rows, const Routes& routes);

  Value reshape(const std::string& name, const Value& x, const std::vector<int64_t>& shape);
  Value transpose(const std::string& name, const Value& x, const std::vector<int64_t>& order);
  Value slice(const std::string& name, const Value& x, int64_t dim, int64_t start, int64_t count);
  Value concatenate(const std::string& name, const std::vector<Value>& values, int64_t dim);

  // As Value::shard, for an op's name, a glob of names, or a parameter that the op reads.
  void shard(const std::string& name, const Strategy& strategy);

  // The text of an .mlir file. It leaves out the values that `parameter` was given.
  absl::StatusOr<std::string> toMlir() const;
  // Writes NAME.mlir and, if `parameter` was given values, NAME.weights beside it.
  absl::Status save(const std::filesystem::path& file) const;

 private:
  friend class detail::Graph;
  std::shared_ptr<detail::Graph> graph_;
};

}  // namespace partita::v1
