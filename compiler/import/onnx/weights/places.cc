#include "compiler/import/onnx/weights/places.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

namespace partita::onnx_import {
namespace {

bool isOneOf(const Node& node, std::initializer_list<llvm::StringRef> types) {
  return node.op.domain.empty() && llvm::is_contained(types, node.op.type);
}

}  // namespace

Places::Places(const Graph& graph, const std::map<std::string, Shape>& candidates)
    : candidates_(candidates) {
  for (const Port& input : graph.inputs) varying_.insert(input.name);
  for (const Node& node : graph.nodes) {
    bool varies = node.op.type == "If";
    for (size_t slot = 0; slot < node.operands.size(); ++slot) {
      readers_[node.operands[slot]].push_back({&node, slot});
      varies |= varying_.contains(node.operands[slot]) && !isOneOf(node, {"Shape", "Size"});
    }
    for (const std::string& result : node.results) {
      makers_[result] = &node;
      if (varies && !result.empty()) varying_.insert(result);
    }
  }
}

const std::vector<Reader>& Places::readersOf(const std::string& value) const {
  static const std::vector<Reader> kNone;
  const auto found = readers_.find(value);
  return found == readers_.end() ? kNone : found->second;
}

Place Places::of(const std::string& candidate) const {
  constexpr int kMostCopies = 3;
  return of(candidate, candidates_.at(candidate), kMostCopies);
}

Place Places::of(const std::string& value, const Shape& shape, int depth) const {
  Place place = Place::Other;
  bool isOnlySetting = true;
  for (const Reader& reader : readersOf(value)) {
    const bool isCopy = depth > 0 && !reader.node->results.empty() &&
                        isOneOf(*reader.node, {"Identity", "Cast", "Transpose"});
    const Place here = isCopy ? of(reader.node->results[0], shape, depth - 1) : at(reader, shape);
    place = std::max(place, here);
    isOnlySetting &= here == Place::Setting;
  }
  return place == Place::Setting && !isOnlySetting ? Place::Other : place;
}

Place Places::at(const Reader& reader, const Shape& shape) const {
  const auto& [node, slot] = reader;
  const bool meetsInputs = llvm::any_of(
      node->operands, [&](const std::string& operand) { return varying_.contains(operand); });
  if (isOneOf(*node, {"BatchNormalization"}) && slot > 2) return Place::Statistic;
  if (isOneOf(*node, {"Conv", "ConvTranspose", "CausalConvWithState"}) && slot == 1)
    return Place::Kernel;
  if (isOneOf(*node, {"Gemm", "Conv", "ConvTranspose", "CausalConvWithState"}) && slot == 2)
    return Place::LayerWeight;
  if (slot > 0 && isOneOf(*node, {"LayerNormalization", "RMSNormalization", "GroupNormalization",
                                  "InstanceNormalization", "BatchNormalization", "PRelu"})) {
    return Place::LayerWeight;
  }
  if (meetsInputs && isOneOf(*node, {"Gemm", "MatMul"}) && shape.size() == 2) return Place::Matrix;
  if (meetsInputs && isOneOf(*node, {"Einsum"}) && shape.size() >= 2) return Place::Matrix;
  if (meetsInputs && isOneOf(*node, {"Gather"}) && shape.size() == 2) return Place::Table;
  if (isOneOf(*node, {"Add", "Mul"}) && node->operands.size() == 2) {
    return atArithmetic(reader, shape);
  }
  const bool takesSettings = isOneOf(*node, {"Clip", "Pad", "Dropout", "OneHot", "RotaryEmbedding",
                                             "Resize", "Upsample"}) &&
                             slot > 0;
  const bool takesNumber =
      isOneOf(*node, {"Where", "Max", "Min", "Range"}) || (isOneOf(*node, {"Pow"}) && slot == 1);
  return takesSettings || (takesNumber && elementCount(shape) == 1) ? Place::Setting : Place::Other;
}

Place Places::atArithmetic(const Reader& reader, const Shape& shape) const {
  const Node& node = *reader.node;
  std::string other = node.operands[1 - reader.slot];
  if (const Node* cast = madeBy(other, "Cast"); cast != nullptr && !cast->operands.empty()) {
    other = cast->operands[0];
  }
  if (node.op.type == "Mul") return followsGroupNorm(other) ? Place::NormScale : Place::Other;
  if (const Node* scaling = madeBy(other, "Mul");
      scaling != nullptr && !scaling->operands.empty() && followsGroupNorm(scaling->operands[0])) {
    return Place::NormShift;
  }
  for (const char* type : {"MatMul", "Einsum"}) {
    const Node* product = madeBy(other, type);
    if (product == nullptr) continue;
    for (const std::string& operand : product->operands) {
      const auto weight = candidates_.find(operand);
      // A bias has the first or the last dimensions of its weight.
      if (weight == candidates_.end() || shape.empty() || shape.size() >= weight->second.size())
        continue;
      if (std::equal(shape.rbegin(), shape.rend(), weight->second.rbegin()) ||
          std::equal(shape.begin(), shape.end(), weight->second.begin())) {
        return Place::LayerWeight;
      }
    }
  }
  const auto takesRoot = [](const Reader& next) { return isOneOf(*next.node, {"Sqrt"}); };
  const bool isEpsilon = elementCount(shape) == 1 && !node.results.empty() &&
                         llvm::any_of(readersOf(node.results[0]), takesRoot);
  return isEpsilon ? Place::Setting : Place::Other;
}

const Node* Places::madeBy(const std::string& value, const std::string& type) const {
  const auto found = makers_.find(value);
  return found != makers_.end() && isOneOf(*found->second, {type}) ? found->second : nullptr;
}

bool Places::followsGroupNorm(const std::string& value) const {
  const Node* reshape = madeBy(value, "Reshape");
  return reshape != nullptr && !reshape->operands.empty() &&
         madeBy(reshape->operands[0], "InstanceNormalization") != nullptr;
}

}  // namespace partita::onnx_import
