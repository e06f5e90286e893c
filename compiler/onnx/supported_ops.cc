#include "compiler/onnx/supported_ops.h"

#include "llvm/ADT/StringExtras.h"

namespace partita::onnx_import {
namespace {

// The names of the nodes that use each unknown op.
std::map<OpKey, std::vector<std::string>> findUnknownOps(const Model& model) {
  std::map<OpKey, std::vector<std::string>> unknown;
  std::set<OpKey> called;
  std::vector<const Graph*> graphs{&model.graph};
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const Node& node : graphs[next]->nodes) {
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
          graphs.push_back(inner->get());
        }
      }
      if (findTranslation(node.op) != nullptr || isIf(node.op)) continue;
      if (!model.functions.contains(node.op)) {
        unknown[node.op].push_back(printable(node.name));
      } else if (called.insert(node.op).second) {
        graphs.push_back(&model.functions.at(node.op).body);
      }
    }
  }
  return unknown;
}

}  // namespace

Translation findTranslation(const OpKey& op) {
  static const Translations kAll = [] {
    Translations all;
    for (auto family : {attentionOps, elementwiseOps, indexingOps, productOps, rearrangingOps,
                        reducingOps, sourceOps, splittingOps}) {
      all.merge(family());
    }
    return all;
  }();
  const auto found = kAll.find(op.type);
  return op.domain.empty() && found != kAll.end() ? found->second : nullptr;
}

bool isIf(const OpKey& op) { return op.domain.empty() && op.type == "If"; }

void checkOps(const Model& model) {
  constexpr size_t kMostNodes = 5;
  std::string lines;
  for (const auto& [op, nodes] : findUnknownOps(model)) {
    lines += concat("\n  ", printable(op.toString()), " in ",
                    llvm::join(llvm::ArrayRef(nodes).take_front(kMostNodes), ", "));
    if (nodes.size() > kMostNodes) lines += concat(" and ", nodes.size() - kMostNodes, " more");
  }
  if (!lines.empty()) {
    refuse(
        "these ops are not supported; export the model without them (docs/onnx.md lists the "
        "ones that are):",
        lines);
  }
}

}  // namespace partita::onnx_import
