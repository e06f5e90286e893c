#include "compiler/import/onnx/weights/traced_names.h"

#include "llvm/ADT/StringExtras.h"

#include "compiler/import/onnx/weights/torch_record.h"

namespace partita::onnx_import {
namespace {

using llvm::StringRef;

// `/layers/layers.0/fc/MatMul` is of the module `layers.0.fc`.
std::string moduleOf(const Node& node) {
  if (const std::vector<std::string> modules = torchCallOf(node).modules; !modules.empty()) {
    return modules.back();
  }
  if (!node.name.starts_with('/')) return "";
  llvm::SmallVector<StringRef> path;
  for (const StringRef part : llvm::split(StringRef(node.name).rsplit('/').first, '/')) {
    if (!path.empty() && part.starts_with((path.back() + ".").str())) path.pop_back();
    if (!part.empty()) path.push_back(part);
  }
  return llvm::join(path, ".");
}

// A module's second call is that of `NAME_1`.
std::string withoutCallNumbers(const std::string& name) {
  std::vector<std::string> parts;
  for (const StringRef part : llvm::split(name, '.')) parts.push_back(stemOf(part.str()));
  return llvm::join(parts, ".");
}

class Namer {
 public:
  Namer(const Places& places, WeightEditor& editor, ModelWeights& weights)
      : places_(places), editor_(editor), weights_(weights) {}

  void run() {
    for (const auto& [name, role] : weights_.roles) {
      if (isNameless(name)) continue;
      taken_.insert(name);
      parents_.insert(ownerOf(ownerOf(name)));
      if (role == Role::Trained && editor_.find(name)->shape.size() == 2) matrices_.push_back(name);
    }
    // In the graph's order, so that a module's first call names its weight.
    for (const Node& node : editor_.graph().nodes) {
      for (const std::string& operand : node.operands) {
        if (!weights_.roles.contains(operand) || !seen_.insert(operand).second) continue;
        if (weights_.roles.at(operand) == Role::Trained) visit(operand, node);
      }
    }
    for (Node& node : editor_.graph().nodes) {
      for (std::string& operand : node.operands) {
        if (replacements_.contains(operand)) operand = replacements_.at(operand);
      }
    }
  }

 private:
  void visit(const std::string& name, const Node& reader) {
    const StoredArray& array = *editor_.find(name);
    if (mayBeMerged(array)) {
      weights_.roles[name] = Role::Fixed;
      weights_.absent[name] = "may stand for several equal tensors that were merged";
      return;
    }
    if (!isNameless(name)) return;
    const Place place = places_.of(name);
    const bool isLinear =
        place == Place::Matrix && reader.op.type == "MatMul" && reader.operands.back() == name;
    const bool isPerChannel =
        place == Place::NormScale || place == Place::NormShift || reader.op.type == "PRelu";
    if (!isLinear && !isPerChannel) return;
    const std::string module = moduleOf(reader);
    std::string inModule = isLinear ? nameFromBias(reader) : "";
    if (inModule.empty() && !module.empty() && !parents_.contains(module)) {
      inModule = memberOf(module, place == Place::NormShift ? "bias" : "weight");
    }
    if (tieToEarlierCall(array, inModule) || (isLinear && tieToMatrix(array, inModule))) return;
    if (inModule.empty() || !taken_.insert(inModule).second) return;
    folded_.emplace(withoutCallNumbers(inModule), name);
    weights_.names[name] = {{inModule}, isLinear};
    if (isPerChannel) weights_.names[name].shape = Shape{elementCount(array.shape)};
  }

  // The default exporter leaves no trace of a merge but the modules that read the one tensor.
  bool mayBeMerged(const StoredArray& array) const {
    std::set<std::string> modules, types;
    for (const Reader& reader : places_.readersOf(array.name)) {
      if (!reader.node->metadata.contains(kTorchScopesKey)) continue;
      modules.insert(moduleOf(*reader.node));
      types.insert(reader.node->op.type);
    }
    return modules.size() > 1 && elementCount(array.shape) <= kMostMergedElements &&
           (types.size() == 1 || editor_.isUniform(array));
  }

  std::string nameFromBias(const Node& product) const {
    if (product.results.empty()) return "";
    for (const Reader& reader : places_.readersOf(product.results[0])) {
      if (reader.node->op.type != "Add" || reader.node->operands.size() != 2) continue;
      StringRef bias = reader.node->operands[1 - reader.slot];
      if (editor_.find(bias.str()) != nullptr && moduleOf(*reader.node) == moduleOf(product) &&
          bias.consume_back("bias")) {
        return bias.str() + "weight";
      }
    }
    return "";
  }

  bool tieToEarlierCall(const StoredArray& array, const std::string& inModule) {
    const auto [first, end] = folded_.equal_range(withoutCallNumbers(inModule));
    for (const auto& [stem, earlier] : llvm::make_range(first, end)) {
      const std::string& its = weights_.names.at(earlier).names.front();
      // Modules that are really named `fc_1` and `fc_2` may both start as zeros.
      const bool isSameModule = its == inModule || (its == stem && !editor_.isUniform(array));
      if (!isSameModule || !editor_.areEqual(array, *editor_.find(earlier))) continue;
      replacements_[array.name] = earlier;
      return true;
    }
    return false;
  }

  // Folding a transpose copies the matrix, even if something else reads it too.
  bool tieToMatrix(const StoredArray& array, const std::string& inModule) {
    for (const std::string& matrix : matrices_) {
      if (!editor_.areEqual(array, *editor_.find(matrix), /*transposing=*/true)) continue;
      if (matrix != inModule && editor_.isUniform(array)) continue;
      replacements_[array.name] = editor_.addTransposeOf(matrix);
      if (!inModule.empty() && !taken_.contains(withoutCallNumbers(inModule)) &&
          taken_.insert(inModule).second) {
        weights_.names.try_emplace(matrix, ModuleTensor{{matrix}})
            .first->second.names.push_back(inModule);
      }
      return true;
    }
    return false;
  }

  const Places& places_;
  WeightEditor& editor_;
  ModelWeights& weights_;
  std::set<std::string> seen_, taken_;
  std::set<std::string> parents_;  // Modules that hold layers, and so are none.
  std::vector<std::string> matrices_;
  std::multimap<std::string, std::string> folded_;  // By their modules' names.
  std::map<std::string, std::string> replacements_;
};

}  // namespace

bool isNameless(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with('/') || stemOf(name) == "val" ||
         name.starts_with("scalar_tensor") || llvm::all_of(name, llvm::isDigit);
}

void partMergedInitializers(Graph& graph, const WeightEditor& editor) {
  std::erase_if(graph.nodes, [&](const Node& node) {
    const bool isCopy = node.op == OpKey{.type = "Identity"} && stemOf(node.name) == "Identity" &&
                        node.operands.size() == 1 && node.results.size() == 1;
    const StoredArray* stored = isCopy ? editor.find(node.operands[0]) : nullptr;
    if (stored == nullptr) return false;
    const auto isResult = [&](const Port& port) { return port.name == node.results[0]; };
    if (llvm::any_of(graph.outputs, isResult)) return false;
    StoredArray copy = *stored;
    copy.name = node.results[0];
    return graph.initializers.emplace(copy.name, copy).second;
  });
}

void restoreTracedNames(const Places& places, WeightEditor& editor, ModelWeights& weights) {
  Namer(places, editor, weights).run();
}

}  // namespace partita::onnx_import
