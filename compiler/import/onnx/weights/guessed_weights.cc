#include "compiler/import/onnx/weights/guessed_weights.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include "compiler/import/onnx/weights/traced_names.h"

namespace partita::onnx_import {
namespace {

using llvm::StringRef;
using Shapes = std::map<std::string, Shape>;

bool mentions(StringRef name, std::initializer_list<StringRef> words) {
  return llvm::any_of(words, [&](StringRef word) { return name.contains_insensitive(word); });
}

bool isParameterName(const StoredArray& array) {
  const std::string leaf = leafOf(array.name);
  // A `bias` of several dimensions is often a mask.
  if (leaf == "bias" || leaf.starts_with("bias_")) return array.shape.size() <= 1;
  return leaf == "weight" || leaf.starts_with("weight_") || leaf.starts_with("in_proj_") ||
         leaf.ends_with("_proj_weight") || leaf.ends_with("_token") || leaf == "gamma" ||
         leaf.ends_with("/ReadVariableOp:0");
}

bool isBufferName(const std::string& name) {
  const std::string leaf = leafOf(name);
  return leaf.starts_with("running_") || leaf.ends_with("inv_freq") || leaf.ends_with("_cached");
}

// Products and convolutions also take transforms and filters that no one trains.
bool mayBeFixedTransform(const std::string& name) {
  return mentions(leafOf(name), {"fixed", "frozen", "const", "random", "basis", "dct", "fft", "mel",
                                 "filter", "blur", "sobel", "window", "adj", "matrix", "table"});
}

Shapes floatsOf(const WeightEditor& editor) {
  Shapes shapes;
  for (const auto& [name, array] : editor.graph().initializers) {
    if (editor.find(name) != nullptr) shapes[name] = array.shape;
  }
  return shapes;
}

const StoredArray* valueOf(const Node& node) {
  const bool isPlain = node.op == OpKey{.type = "Constant"} && node.results.size() == 1 &&
                       node.attributes.size() == 1 && node.attributes.contains("value");
  return isPlain ? std::get_if<StoredArray>(&node.attributes.at("value")) : nullptr;
}

// Some exporters, and tracing a function, leave all weights in Constant nodes.
std::set<std::string> liftConstants(Graph& graph, const WeightEditor& editor) {
  if (!floatsOf(editor).empty()) return {};
  Shapes shapes;
  for (const Node& node : graph.nodes) {
    const StoredArray* array = valueOf(node);
    if (array != nullptr && WeightEditor::holdsFloats(*array))
      shapes[node.results[0]] = array->shape;
  }
  std::set<std::string> lifted;
  bool hasWeights = false;
  const Places places(graph, shapes);
  for (const auto& [name, shape] : shapes) {
    const Place place = places.of(name);
    hasWeights |= place >= Place::Table && place <= Place::Matrix;
    const bool mayBeWeight =
        place == Place::Other ? elementCount(shape) > 1 : place != Place::Setting;
    if (mayBeWeight && !graph.initializers.contains(name)) lifted.insert(name);
  }
  if (!hasWeights) return {};
  std::erase_if(graph.nodes, [&](const Node& node) {
    const StoredArray* array = valueOf(node);
    if (array == nullptr || !lifted.contains(node.results[0])) return false;
    const auto [entry, isNew] = graph.initializers.emplace(node.results[0], *array);
    entry->second.name = entry->first;
    return isNew;
  });
  return lifted;
}

class Guesser {
 public:
  Guesser(const Model& model, const WeightEditor& editor, const Places& places, bool trains)
      : producer_(model.producer), editor_(editor), places_(places), trains_(trains) {}

  Role roleOf(const StoredArray& array, bool isLifted) const {
    const Place place = places_.of(array.name);
    if (place == Place::Statistic) return Role::Statistic;
    const bool isTorch = producer_ == "pytorch" && !isLifted;
    const bool isNamed = isTorch && !isNameless(array.name);
    if (isBufferName(array.name)) return Role::Fixed;
    if (isParameterName(array) || place >= Place::NormScale) return Role::Trained;
    if (place == Place::Setting && !isNamed) return Role::Fixed;
    if (place != Place::Other && !producer_.empty()) {
      // PyTorch's Conv and Gemm take a weight as it is, so a nameless one was computed.
      const auto isGemm = [](const Reader& reader) { return reader.node->op.type == "Gemm"; };
      const bool isFolded =
          place == Place::Kernel || llvm::any_of(places_.readersOf(array.name), isGemm);
      const bool isDoubtful =
          isNamed ? place == Place::Table || mayBeFixedTransform(array.name) : isTorch && isFolded;
      return isDoubtful ? Role::Unsettled : Role::Trained;
    }
    // Inference need not read a large tensor to learn its role.
    if (place == Place::Other && (trains_ || isSingle(array)) && editor_.hasMaskingValue(array)) {
      return Role::Fixed;
    }
    if (producer_.empty() && (!isLifted || place != Place::Other)) return Role::Trained;
    return isSingle(array) && !isNamed ? Role::Fixed : Role::Unsettled;
  }

 private:
  const std::string& producer_;
  const WeightEditor& editor_;
  const Places& places_;
  bool trains_;
};

}  // namespace

ModelWeights guessWeights(const Model& model, WeightEditor& editor, bool trains) {
  Graph& graph = editor.graph();
  const std::set<std::string> lifted = liftConstants(graph, editor);
  const bool isTorch = model.producer == "pytorch";
  if (isTorch) partMergedInitializers(graph, editor);
  const Shapes shapes = floatsOf(editor);
  const Places places(graph, shapes);
  const Guesser guesser(model, editor, places, trains);
  ModelWeights weights;
  for (const auto& [name, shape] : shapes) {
    weights.roles[name] = guesser.roleOf(*editor.find(name), lifted.contains(name));
  }
  if (isTorch && lifted.empty()) restoreTracedNames(places, editor, weights);
  return weights;
}

}  // namespace partita::onnx_import
