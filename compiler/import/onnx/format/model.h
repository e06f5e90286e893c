#pragma once

// An ONNX file as plain structures, without its tensors' data.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"

namespace partita::onnx_import {

// The type that one of ONNX's numbers stands for. Refuses those that Partita cannot compute with.
DType elementTypeOf(int64_t number);

struct StoredArray {
  // `location`, and perhaps `offset` and `length`.
  using External = std::map<std::string, std::string>;

  std::string name;
  int64_t elementType = 0;
  Shape shape;
  // Bytes of the model's file, those of another file, or the values of a field of varints, laid out
  // as raw data would be.
  std::variant<Range, External, std::string> data;
};

struct Graph;

using Metadata = std::map<std::string, std::string>;
// The keys of a node's that are kept. The others are long, and say no more.
constexpr const char* kTorchCallKey = "pkg.torch.onnx.fx_node";
constexpr const char* kTorchScopesKey = "pkg.torch.onnx.name_scopes";

// Stands for an attribute of the node that called the enclosing function.
struct AttributeReference {
  std::string name;
};

// Holds nothing if it is of a kind that no supported op takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, StoredArray,
                               std::shared_ptr<const Graph>, AttributeReference>;

// The standard domain is "".
struct OpKey {
  std::string domain;
  std::string type;
  std::string overload;

  auto operator<=>(const OpKey&) const = default;
  std::string toString() const { return domain.empty() ? type : domain + "." + type; }
};

struct Node {
  std::string name;  // Never empty.
  OpKey op;
  // An empty name is an operand or a result that is left out.
  std::vector<std::string> operands;
  std::vector<std::string> results;
  std::map<std::string, Attribute> attributes;
  Metadata metadata;
  // What the module that was exported does in training, and ONNX has no words for.
  std::vector<size_t> detachedOperands;
  double dropoutRate = 0;             // Of the first operand.
  std::optional<int64_t> paddingRow;  // Of a lookup.
};

// A graph's input or output.
struct Port {
  using Dimension = std::variant<int64_t, std::string>;

  std::string name;
  int64_t elementType = 0;  // 0 if it is not declared as a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct Graph {
  std::vector<Port> inputs;  // Without those that have an initializer.
  std::vector<Port> outputs;
  std::map<std::string, StoredArray> initializers;
  std::vector<Node> nodes;
  Metadata metadata;
  std::map<std::string, Metadata> valueMetadata;
};

struct LocalFunction {
  Graph body;
  std::optional<int64_t> opset;
  std::map<std::string, Attribute> defaults;
};

struct Model {
  std::string producer;
  int64_t opset = 0;
  Graph graph;
  std::map<OpKey, LocalFunction> functions;
  std::vector<std::pair<std::string, std::string>> metadata;
};

// Refuses bytes that are not a whole model.
Model parseModel(std::string_view file);

}  // namespace partita::onnx_import
