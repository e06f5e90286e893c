#pragma once

// What an initializer's readers say of it, where nothing records its role.

#include "compiler/import/onnx/weights/weight_editor.h"

namespace partita::onnx_import {

enum class Place {
  Other,
  Setting,    // An exponent, a bound, an epsilon: where no one learns a value.
  Table,      // Looked up by the inputs.
  Kernel,     // Of a convolution.
  Matrix,     // Multiplies what the inputs give.
  NormScale,  // These two follow a norm that is written out.
  NormShift,
  LayerWeight,  // A bias, or another operand that an op has for weights alone.
  Statistic,
};

struct Reader {
  const Node* node = nullptr;
  size_t slot = 0;
};

class Places {
 public:
  // `candidates` are the values that may be weights.
  Places(const Graph& graph, const std::map<std::string, Shape>& candidates);

  const std::vector<Reader>& readersOf(const std::string& value) const;
  // The one that says most, among all its readers', also through casts and transposes.
  Place of(const std::string& candidate) const;

 private:
  Place of(const std::string& value, const Shape& shape, int depth) const;
  Place at(const Reader& reader, const Shape& shape) const;
  Place atArithmetic(const Reader& reader, const Shape& shape) const;
  const Node* madeBy(const std::string& value, const std::string& type) const;
  bool followsGroupNorm(const std::string& value) const;

  const std::map<std::string, Shape>& candidates_;
  std::map<std::string, std::vector<Reader>> readers_;
  std::map<std::string, const Node*> makers_;
  std::set<std::string> varying_;  // With the inputs' values.
};

}  // namespace partita::onnx_import
