#include "compiler/import/onnx/supported_ops.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"

namespace partita::onnx_import {
namespace {

constexpr std::pair<const char*, Translations (*)()> kFamilies[] = {
    {"Elementwise", elementwiseOps},
    {"Reductions and norms", reducingOps},
    {"Norms of channels", channelNormOps},
    {"Products", productOps},
    {"Attention", attentionOps},
    {"Losses", lossOps},
    {"Convolutions", convolvingOps},
    {"Pools", poolingOps},
    {"Resizing and sampling", resizingOps},
    {"Recurrent layers", recurrentOps},
    {"Rearranging", rearrangingOps},
    {"Splitting, and sequences", splittingOps},
    {"Indexing and sorting", indexingOps},
    {"Shapes and constants", sourceOps}};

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
    for (const auto& [name, family] : kFamilies) all.merge(family());
    return all;
  }();
  const auto found = kAll.find(op.type);
  return op.domain.empty() && found != kAll.end() ? found->second : nullptr;
}

int64_t firstOpsetOf(const OpKey& op) {
  // Others changed only by attributes and operands, which are refused where they are unknown.
  static const std::map<std::string, int64_t> kChanged = {{"BatchNormalization", 7},
                                                          {"Dropout", 7},
                                                          {"GRU", 7},
                                                          {"LSTM", 7},
                                                          {"OneHot", 11},
                                                          {"RNN", 7},
                                                          {"PRelu", 7},
                                                          {"Selu", 6},
                                                          {"Tile", 6},
                                                          {"Upsample", 7}};
  const auto found = kChanged.find(op.type);
  return found == kChanged.end() ? 1 : found->second;
}

std::string supportedOpsTable() {
  std::string table = "| Family | Ops |\n|---|---|\n";
  for (const auto& [name, family] : kFamilies) {
    std::vector<std::string> ops;
    for (const auto& [type, translation] : family()) {
      const int64_t first = firstOpsetOf({"", type});
      ops.push_back(first == 1 ? type : concat(type, " (from opset ", first, ")"));
    }
    table += concat("| ", name, " | ", llvm::join(ops, ", "), " |\n");
  }
  return table + "| Others | If, and the model's own functions |\n";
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
