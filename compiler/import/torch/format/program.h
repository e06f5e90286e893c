#pragma once

// An exported program as plain structures, without its tensors' data.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/layout/dtype.h"

namespace partita::torch_import {

// A number, or an expression in the program's symbols.
struct Size {
  int64_t fixed = 0;
  std::string expression;
  std::optional<int64_t> example;  // The expression's value at the export.
};

struct TensorType {
  int64_t scalarType = 0;
  std::vector<Size> sizes, strides;
  Size offset;
  bool isStrided = true;
  bool requiresGrad = false;
  bool wasComplex = false;
  std::string device;
};

// Refuses the types that Partita lacks.
DType elementTypeOf(int64_t scalarType);

constexpr int64_t kBoolType = 12;
constexpr bool isComplexType(int64_t scalarType) { return scalarType >= 9 && scalarType <= 11; }
constexpr int64_t partTypeOf(int64_t scalarType) {
  return isComplexType(scalarType) ? scalarType - 3 : scalarType;
}
// As torch.view_as_real lays a complex tensor out.
TensorType asPairs(TensorType type);

struct Graph;

struct Operand {
  enum class Kind {
    None,
    Flag,
    Integer,
    Real,
    Text,
    Type,
    Tensor,
    Number,
    List,
    Complex,
    Graph,
    Other
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  double real = 0;
  std::string text;  // For a tensor or a number that a node computes, its name.
  std::vector<Operand> items;
  std::shared_ptr<const Graph> graph;

  bool isNamed() const { return kind == Kind::Tensor || kind == Kind::Number; }
};

struct OpName {
  std::string space, name, overload;  // "aten", "add_", "Tensor".

  // Takes "torch.ops.aten.add_.Tensor", "aten.add_.Tensor" or "_operator.mul".
  static OpName parse(std::string_view target);
  std::string toString() const;
};

struct Node {
  OpName op;
  std::vector<std::pair<std::string, Operand>> arguments;
  std::vector<Operand> results;  // With lists flattened.
  std::string module;            // The path of the innermost.
  std::string stackTrace;
  bool isComplex = false;  // See split_complex.h.

  // Null if it is absent.
  const Operand* find(std::string_view argument) const;
};

struct Graph {
  std::vector<Operand> inputs, outputs;
  std::vector<Node> nodes;
  std::unordered_map<std::string, TensorType> tensors;
  std::unordered_map<std::string, Size> integers;

  const TensorType& typeOf(const std::string& tensor) const;
};

struct InputRole {
  enum class Kind { User, Parameter, Buffer, Constant, Other };

  Kind kind = Kind::User;
  std::string name;      // In the module.
  bool isSaved = false;  // In its state_dict.
};

struct OutputRole {
  enum class Kind { User, Write, Other };

  Kind kind = Kind::User;
  std::string name;  // Of the tensor of the module, or the input, that takes this value.
  bool isToInput = false;
};

struct Range {
  std::optional<int64_t> least, most;
};

struct Program {
  Graph graph;
  std::vector<InputRole> inputs;  // One for each of the graph's.
  std::vector<OutputRole> outputs;
  std::map<std::string, Range> ranges;  // By expression.
  std::vector<std::string> guards;      // What the export assumed of the inputs, in Python.
  bool wasDecomposed = false;
};

Program parseProgram(std::string_view json);

// An entry of an archive's lists of weights and constants.
struct Payload {
  std::string member;
  bool isPickled = false;
  TensorType type;
};

std::map<std::string, Payload> parsePayloads(std::string_view json, const std::string& where);

}  // namespace partita::torch_import
