#include "compiler/import/onnx/weights/weight_editor.h"

#include <cmath>

#include "base/layout/box_copy.h"
#include "base/support/error.h"
#include "ir/interpreter/interpreter.h"

namespace partita::onnx_import {
namespace {

int64_t widthOf(const StoredArray& array) { return byteWidth(elementTypeOf(array.elementType)); }

}  // namespace

WeightEditor::WeightEditor(Graph& graph, const Storage& storage)
    : graph_(graph), storage_(storage) {
  for (const Port& input : graph.inputs) taken_.insert(input.name);
  for (const auto& [name, array] : graph.initializers) taken_.insert(name);
  for (const Node& node : graph.nodes) taken_.insert(node.results.begin(), node.results.end());
}

bool WeightEditor::holdsFloats(const StoredArray& array) {
  constexpr int64_t kFloatTypes[] = {1, 10, 11, 16};
  int64_t room = int64_t{1} << 56;
  for (const int64_t size : array.shape) room = size > 0 ? room / size : 0;
  return room > 0 && llvm::is_contained(kFloatTypes, array.elementType);
}

const StoredArray* WeightEditor::find(const std::string& name) const {
  const auto found = graph_.initializers.find(name);
  return found != graph_.initializers.end() && holdsFloats(found->second) ? &found->second
                                                                          : nullptr;
}

std::string WeightEditor::reserve(const std::string& name) {
  std::string unused = name;
  for (int number = 2; !taken_.insert(unused).second; ++number) unused = concat(name, "_", number);
  return unused;
}

std::string WeightEditor::add(const std::string& name, StoredArray array) {
  array.name = reserve(name);
  return graph_.initializers.emplace(array.name, array).first->first;
}

std::string WeightEditor::addZeros(const std::string& name, const StoredArray& like,
                                   int64_t count) {
  return add(name, {"", like.elementType, {count}, std::string(count * widthOf(like), '\0')});
}

std::string WeightEditor::addNode(const std::string& type, const std::vector<std::string>& operands,
                                  const std::string& result) {
  const std::string name = reserve(result);
  added_.push_back({.name = name, .op = {.type = type}, .operands = operands, .results = {name}});
  return name;
}

std::string WeightEditor::addTransposeOf(const std::string& matrix) {
  return addNode("Transpose", {matrix}, matrix + "/transpose");
}

std::string WeightEditor::addExpanded(const std::string& value, const Shape& shape) {
  constexpr int64_t kInt64 = 7;
  const std::string sizes(reinterpret_cast<const char*>(shape.data()),
                          shape.size() * sizeof(int64_t));
  const std::string operand = add(value + "/shape", {"", kInt64, {std::ssize(shape)}, sizes});
  return addNode("Expand", {value, operand}, value + "/expand");
}

std::optional<std::pair<std::string, std::string>> WeightEditor::addUnexpanded(
    const StoredArray& array) {
  const Storage::Bytes data = storage_.bytesIfPresent(array);
  if (data.view.empty()) return std::nullopt;
  const int64_t width = widthOf(array);
  Box box = wholeBox(array.shape);
  for (auto [range, stride] : llvm::zip(box, rowMajorStrides(array.shape))) {
    const int64_t run = stride * width, block = run * range.end;
    bool repeats = true;
    for (int64_t at = 0; repeats && at < std::ssize(data.view); at += block) {
      repeats = data.view.substr(at, block - run) == data.view.substr(at + run, block - run);
    }
    if (repeats) range.end = 1;
  }
  if (shapeOf(box) == array.shape) return std::nullopt;
  std::string kept(elementCount(shapeOf(box)) * width, '\0');
  extractBox(array.shape, box, width, reinterpret_cast<const std::byte*>(data.view.data()),
             reinterpret_cast<std::byte*>(kept.data()));
  const std::string small =
      add(array.name + "/unexpanded", {"", array.elementType, shapeOf(box), kept});
  return std::pair(small, addExpanded(small, array.shape));
}

std::optional<std::pair<std::string, std::string>> WeightEditor::addLogarithms(
    const StoredArray& array) {
  const Storage::Bytes data = storage_.bytesIfPresent(array);
  if (data.view.empty() || elementTypeOf(array.elementType) != DType::F32) return std::nullopt;
  std::string logarithms;
  for (const double value : ir::decodeTensor(DType::F32, array.shape, data.view).reals()) {
    const auto logarithm = static_cast<float>(std::log(value));
    if (!std::isfinite(logarithm)) return std::nullopt;
    logarithms.append(reinterpret_cast<const char*>(&logarithm), sizeof(logarithm));
  }
  const std::string name =
      add(array.name + "/log", {"", array.elementType, array.shape, logarithms});
  return std::pair(name, addNode("Exp", {name}, array.name + "/exp"));
}

void WeightEditor::finish() {
  graph_.nodes.insert(graph_.nodes.begin(), added_.begin(), added_.end());
  added_.clear();
}

bool WeightEditor::isUniform(const StoredArray& array) const {
  const Storage::Bytes data = storage_.bytesIfPresent(array);
  const size_t width = widthOf(array);
  return !data.view.empty() &&
         data.view.substr(width) == data.view.substr(0, data.view.size() - width);
}

bool WeightEditor::isZeroOrOne(const StoredArray& single) const {
  const Storage::Bytes data = storage_.bytesIfPresent(single);
  if (data.view.empty()) return false;
  const double value = ir::decodeTensor(elementTypeOf(single.elementType), {}, data.view).real(0);
  return value == 0 || value == 1;
}

bool WeightEditor::hasRepeatedRows(const StoredArray& array) const {
  const Storage::Bytes data = storage_.bytesIfPresent(array);
  const size_t row = widthOf(array) * (array.shape.empty() ? 1 : array.shape.back());
  std::set<std::string_view> rows;
  for (size_t at = 0; at < data.view.size(); at += row) {
    if (!rows.insert(data.view.substr(at, row)).second) return true;
  }
  return false;
}

bool WeightEditor::isEachRow(const StoredArray& row, const StoredArray& array) const {
  if (array.shape.empty() || row.shape != Shape{array.shape.back()}) return false;
  const Storage::Bytes one = storage_.bytesIfPresent(row), all = storage_.bytesIfPresent(array);
  if (one.view.empty() || all.view.empty()) return false;
  for (size_t at = 0; at < all.view.size(); at += one.view.size()) {
    if (all.view.substr(at, one.view.size()) != one.view) return false;
  }
  return true;
}

bool WeightEditor::areEqual(const StoredArray& a, const StoredArray& b, bool transposing) const {
  const Shape wanted = transposing ? Shape(b.shape.rbegin(), b.shape.rend()) : b.shape;
  if (a.elementType != b.elementType || a.shape != wanted) return false;
  const Storage::Bytes left = storage_.bytesIfPresent(a), right = storage_.bytesIfPresent(b);
  if (left.view.empty() || right.view.empty()) return false;
  if (!transposing) return left.view == right.view;
  const int64_t rows = a.shape.front(), columns = a.shape.back(), width = widthOf(a);
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int64_t other = at % columns * rows + at / columns;
    if (left.view.substr(at * width, width) != right.view.substr(other * width, width))
      return false;
  }
  return true;
}

bool WeightEditor::hasMaskingValue(const StoredArray& array) const {
  constexpr double kMasking = -1e4;
  const Storage::Bytes data = storage_.bytesIfPresent(array);
  const DType type = elementTypeOf(array.elementType);
  constexpr size_t kAtOnce = 1 << 16;
  const size_t width = byteWidth(type);
  for (size_t at = 0; at < data.view.size(); at += kAtOnce * width) {
    const std::string_view part = data.view.substr(at, kAtOnce * width);
    const auto count = static_cast<int64_t>(part.size() / width);
    for (const double value : ir::decodeTensor(type, {count}, part).reals()) {
      if (!std::isfinite(value) || value <= kMasking) return true;
    }
  }
  return false;
}

std::string ownerOf(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

std::string leafOf(const std::string& name) { return name.substr(name.rfind('.') + 1); }

std::string memberOf(const std::string& owner, const std::string& leaf) {
  return owner.empty() ? leaf : concat(owner, ".", leaf);
}

std::string stemOf(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool isNumbered = last != std::string::npos && last + 1 < name.size() && name[last] == '_';
  return isNumbered ? name.substr(0, last) : name;
}

}  // namespace partita::onnx_import
