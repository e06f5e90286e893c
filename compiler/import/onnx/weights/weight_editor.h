#pragma once

#include <set>

#include "compiler/import/onnx/storage.h"

namespace partita::onnx_import {

// Looks at, and adds to, a graph's floating initializers. Nodes stay where they are until `finish`.
// Values whose data file is absent are taken to be all different.
class WeightEditor {
 public:
  WeightEditor(Graph& graph, const Storage& storage);

  Graph& graph() const { return graph_; }
  // Whether it has elements, of a float type. The translator refuses a bad shape if it is read.
  static bool holdsFloats(const StoredArray& array);
  // Null unless it is an initializer of floats that has elements.
  const StoredArray* find(const std::string& name) const;

  // These return the name of the new value, which is `name` unless that is taken.
  std::string add(const std::string& name, StoredArray array);
  std::string addZeros(const std::string& name, const StoredArray& like, int64_t count);
  std::string addTransposeOf(const std::string& matrix);
  std::string addExpanded(const std::string& value, const Shape& shape);
  // Keeps one slice along each dimension in which the array does not vary, and expands that again.
  // Returns the small initializer and the expanded value, or nothing if there is no such dimension.
  std::optional<std::pair<std::string, std::string>> addUnexpanded(const StoredArray& array);
  // Likewise its logarithms, and their exponential. Nothing unless all are f32 and finite.
  std::optional<std::pair<std::string, std::string>> addLogarithms(const StoredArray& array);
  void finish();

  bool isUniform(const StoredArray& array) const;
  bool isZeroOrOne(const StoredArray& single) const;
  bool hasRepeatedRows(const StoredArray& array) const;
  bool isEachRow(const StoredArray& row, const StoredArray& array) const;
  bool areEqual(const StoredArray& a, const StoredArray& b, bool transposing = false) const;
  // Whether it holds a value that only a mask would: infinite, NaN, or -10,000 or less.
  bool hasMaskingValue(const StoredArray& array) const;

 private:
  std::string reserve(const std::string& name);
  std::string addNode(const std::string& type, const std::vector<std::string>& operands,
                      const std::string& result);

  Graph& graph_;
  const Storage& storage_;
  std::set<std::string> taken_;
  std::vector<Node> added_;
};

// PyTorch's default exporter merges no larger tensors.
constexpr int64_t kMostMergedElements = 1024;

inline bool isSingle(const StoredArray& array) { return elementCount(array.shape) == 1; }

// What comes before and after the last dot of a name such as `layers.0.weight`.
std::string ownerOf(const std::string& name);
std::string leafOf(const std::string& name);
std::string memberOf(const std::string& owner, const std::string& leaf);
// Without a final number such as `_12`.
std::string stemOf(const std::string& name);

}  // namespace partita::onnx_import
