#include "partita/model.h"

#include "base/support/files.h"
#include "base/support/text.h"
#include "compiler/api/graph.h"
#include "ir/dialect/types.h"
#include "strategy/plan/status.h"

namespace partita::v1 {
namespace {

namespace fs = std::filesystem;
using detail::Graph;
using detail::live;
using Operands = Graph::Operands;

Value elementwise(Graph& graph, const std::string& name, ir::Function function,
                  const std::vector<Value>& operands) {
  return graph.addOp(name, operands, [&](ir::Builder& builder, const Operands& in) {
    return builder.elementwise(function, in);
  });
}

Value norm(Graph& graph, const std::string& name, const std::vector<Value>& operands,
           double epsilon, bool centered) {
  return graph.addOp(name, operands, [&](ir::Builder& builder, const Operands& in) {
    if (!std::isfinite(epsilon) || epsilon < 0) {
      refuse(printable(name), ": ", epsilon, " is no epsilon; give a small number");
    }
    return builder.norm(in, {-1}, epsilon, centered);
  });
}

}  // namespace

Value Value::shard(const Strategy& strategy) const {
  if (graph_) graph_->shard(index_, strategy);
  return *this;
}

std::vector<int64_t> Value::shape() const { return graph_ ? graph_->shapeAt(index_) : Shape(); }

Model::Model() : graph_(std::make_shared<Graph>()) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

absl::StatusOr<Model> Model::import(const fs::path& path, const ImportOptions& options) {
  return catchErrors([&] {
    Model model;
    model.graph_->import(path, options);
    return model;
  });
}

absl::Status Model::status() const {
  return graph_ ? graph_->status() : absl::InvalidArgumentError("the model has been moved from");
}

Value Model::input(const std::string& name, const Shape& shape, ElementType type) {
  return live(graph_).addInput(name, shape, type);
}

Value Model::parameter(const std::string& name, const Shape& shape,
                       const Initializer& initializer) {
  return live(graph_).addParameter(name, shape, initializer);
}

Value Model::parameter(const TensorView& values) { return live(graph_).addParameter(values); }

Value Model::scalar(double value) { return live(graph_).addScalar(value); }

void Model::output(const std::string& name, const Value& value) {
  live(graph_).addOutput(name, value);
}

Value Model::matmul(const std::string& name, const Value& lhs, const Value& rhs) {
  return live(graph_).addOp(name, {lhs, rhs}, [](ir::Builder& builder, const Operands& in) {
    return builder.matmul(in[0], in[1]);
  });
}

Value Model::einsum(const std::string& name, const std::string& equation, const Value& lhs,
                    const Value& rhs) {
  return live(graph_).addOp(name, {lhs, rhs}, [&](ir::Builder& builder, const Operands& in) {
    return builder.dot(printable(equation), in[0], in[1]);
  });
}

Value Model::add(const std::string& name, const Value& lhs, const Value& rhs) {
  return elementwise(live(graph_), name, ir::Function::Add, {lhs, rhs});
}

Value Model::subtract(const std::string& name, const Value& lhs, const Value& rhs) {
  return elementwise(live(graph_), name, ir::Function::Sub, {lhs, rhs});
}

Value Model::multiply(const std::string& name, const Value& lhs, const Value& rhs) {
  return elementwise(live(graph_), name, ir::Function::Mul, {lhs, rhs});
}

Value Model::divide(const std::string& name, const Value& lhs, const Value& rhs) {
  return live(graph_).addOp(name, {lhs, rhs}, [&](ir::Builder& builder, const Operands& in) {
    // The op would truncate, where NumPy gives floats.
    if (!isFloat(ir::dtypeOf(in[0]))) {
      refuse(printable(name), ": divides floats, not ", nameOf(ir::dtypeOf(in[0])));
    }
    return builder.elementwise(ir::Function::Div, in);
  });
}

Value Model::apply(const std::string& name, Function function, const Value& x) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return builder.elementwise(detail::toInternal(function, name), in);
  });
}

Value Model::sum(const std::string& name, const Value& x, const std::vector<int64_t>& dims) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return builder.reduce(ir::Combiner::Sum, in[0], dims);
  });
}

Value Model::mean(const std::string& name, const Value& x, const std::vector<int64_t>& dims) {
  const auto total = [&](ir::Builder& builder, const Operands& in) {
    return builder.reduce(ir::Combiner::Sum, in[0], dims);
  };
  const auto divide = [&](ir::Builder& builder, const Operands& in) {
    const int64_t count = elementCount(x.shape()) / elementCount(ir::shapeOf(in[0]));
    return builder.elementwise(ir::Function::Div, {in[0], builder.scalar(count)});
  };
  return live(graph_).addOp(name, {x}, total, divide);
}

Value Model::softmax(const std::string& name, const Value& x) {
  return live(graph_).addOp(name, {x}, [](ir::Builder& builder, const Operands& in) {
    return builder.softmax(in[0], {-1});
  });
}

Value Model::layerNorm(const std::string& name, const Value& x, const Value& scale,
                       const Value& bias, double epsilon) {
  return norm(live(graph_), name, {x, scale, bias}, epsilon, /*centered=*/true);
}

Value Model::rmsNorm(const std::string& name, const Value& x, const Value& scale, double epsilon) {
  return norm(live(graph_), name, {x, scale}, epsilon, /*centered=*/false);
}

Value Model::attention(const std::string& name, const Value& query, const Value& key,
                       const Value& value, const AttentionOptions& options) {
  std::vector<Value> operands = {query, key, value};
  if (options.mask) operands.push_back(*options.mask);
  return live(graph_).addOp(name, operands, [&](ir::Builder& builder, const Operands& in) {
    const Shape q = ir::shapeOf(in[0]), k = ir::shapeOf(in[1]), v = ir::shapeOf(in[2]);
    if (q.size() != 4 || k.size() != 4 || v.size() != 4 || q[3] != k[3] || k[2] != v[2]) {
      refuse(printable(name), ": the shapes ", toString(q), ", ", toString(k), " and ", toString(v),
             " are no query, key and value of the form [batch, heads, positions, width]");
    }
    if (options.scale && !std::isfinite(*options.scale)) {
      refuse(printable(name), ": ", *options.scale, " is no scale");
    }
    std::string equation = "bhid,bhjd,bhje";
    if (options.mask) {
      const std::string scores = "bhij";
      equation += "," + scores.substr(4 - std::min<size_t>(ir::rankOf(in[3]), 4));
    }
    return builder.attention({.equation = equation + "->bhie",
                              .queries = "i",
                              .scale = options.scale.value_or(1 / std::sqrt(q[3])),
                              .causal = options.causal},
                             in);
  });
}

Value Model::embedding(const std::string& name, const Value& table, const Value& indices) {
  return live(graph_).addOp(name, {table, indices}, [](ir::Builder& builder, const Operands& in) {
    return builder.take(in[0], in[1], 0, /*wrap=*/false);
  });
}

Value Model::dropout(const std::string& name, const Value& x, double rate) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return builder.dropout(in[0], rate);
  });
}

Value Model::reshape(const std::string& name, const Value& x, const Shape& shape) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    if (llvm::any_of(shape, [](int64_t size) { return size < 1; })) {
      refuse(printable(name), ": ", toString(shape), " is no shape; give every size");
    }
    return builder.reshape(in[0], shape);
  });
}

Value Model::transpose(const std::string& name, const Value& x, const std::vector<int64_t>& order) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return builder.transpose(in[0], order);
  });
}

Value Model::slice(const std::string& name, const Value& x, int64_t dim, int64_t start,
                   int64_t count) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return builder.slice(in[0], dim, start, count);
  });
}

Value Model::concatenate(const std::string& name, const std::vector<Value>& values, int64_t dim) {
  return live(graph_).addOp(name, values, [&](ir::Builder& builder, const Operands& in) {
    return builder.concatenate(in, dim);
  });
}

void Model::shard(const std::string& name, const Strategy& strategy) {
  live(graph_).shard(name, strategy);
}

absl::StatusOr<std::string> Model::toMlir() const {
  if (!status().ok()) return status();
  return catchErrors([&] { return graph_->print(""); });
}

absl::Status Model::save(const fs::path& file) const {
  if (!status().ok()) return status();
  return catchErrors([&] {
    if (file.extension() != ".mlir") {
      refuse(printable(file.string()), ": a model is saved under a name that ends in .mlir");
    }
    const fs::path weightsFile = fs::path(file).replace_extension(".weights");
    AtomicFile text(file);
    text.append(graph_->print(weightsFile.filename().string()));
    if (!graph_->weights().empty()) {
      AtomicFile weights(weightsFile);
      for (const std::string_view piece : piecesOf(graph_->weights())) weights.append(piece);
      weights.commit();
    }
    text.commit();
  });
}

}  // namespace partita::v1
