#include "compiler/import/onnx/step_list.h"

#include <set>

#include "base/support/error.h"
#include "compiler/import/arrays/step_text.h"
#include "compiler/import/onnx/weights/weight_editor.h"
#include "ir/dialect/annotations.h"

namespace partita::onnx_import {
namespace {

bool onlyArranges(const std::string& type) {
  static const std::set<std::string> kTypes = {
      "Cast",    "CastLike", "Concat", "Constant", "ConstantOfShape", "Dropout",  "Expand",
      "Flatten", "Identity", "Range",  "Reshape",  "Shape",           "Size",     "Slice",
      "Split",   "Squeeze",  "Tile",   "Gather",   "Transpose",       "Unsqueeze"};
  return kTypes.contains(type);
}

}  // namespace

StepList::StepList(const Model& model, const Storage& storage) {
  add(model.graph, storage);
  for (const auto& [key, function] : model.functions) add(function.body, storage);
}

std::vector<std::string> StepList::linesFor(mlir::ModuleOp imported) const {
  std::set<std::string> parameters;
  for (ir::ParameterOp op : ir::bodyOf(imported).getOps<ir::ParameterOp>()) {
    parameters.insert(ir::nameOf(op));
  }
  std::vector<std::string> lines;
  lines.reserve(steps_.size());
  for (const auto& [op, settings] : steps_) {
    std::vector<std::string> texts;
    for (const auto& [text, array] : settings) {
      if (!array || !parameters.contains(*array)) texts.push_back(text);
    }
    lines.push_back(stepOf(op, texts));
  }
  return lines;
}

void StepList::add(const Graph& graph, const Storage& storage) {
  for (const auto& [name, array] : graph.initializers) addScalar(name, array, storage);
  for (const Node& node : graph.nodes) {
    std::vector<Setting> settings;
    for (const std::string& operand : node.operands) {
      if (scalars_.contains(operand)) settings.push_back(scalars_.at(operand));
    }
    for (const auto& [name, value] : node.attributes) {
      addAttribute(node, name, value, storage, settings);
    }
    if (!onlyArranges(node.op.type)) steps_.emplace_back(node.op.toString(), std::move(settings));
  }
}

void StepList::addScalar(const std::string& name, const StoredArray& array,
                         const Storage& storage) {
  if (std::holds_alternative<StoredArray::External>(array.data)) return;
  // Its shape is not yet known to be sane.
  if (!llvm::all_of(array.shape, [](int64_t size) { return size == 1; })) return;
  try {
    if (!WeightEditor::holdsFloats(array)) return;
    scalars_[name] = {textOfSetting(storage.read(array).reals()[0]), name};
  } catch (const Error&) {
    // The importer refuses it if anything reads it.
    return;
  }
}

void StepList::addAttribute(const Node& node, const std::string& name, const Attribute& value,
                            const Storage& storage, std::vector<Setting>& settings) {
  // These tell an export for training from one for inference, or go with a transposed weight.
  if (name == "training_mode" || name == "momentum" || name.starts_with("trans")) return;
  const bool isConstant = node.op.type == "Constant" && !node.results.empty();
  if (const auto* real = std::get_if<double>(&value)) {
    if (isConstant) scalars_[node.results[0]] = {textOfSetting(*real)};
    settings.push_back({name + "=" + textOfSetting(*real)});
  } else if (const auto* whole = std::get_if<int64_t>(&value)) {
    settings.push_back({concat(name, "=", *whole)});
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    settings.push_back({name + "=" + *text});
  } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    settings.push_back({name + "=" + partita::toString(*list)});
  } else if (const auto* array = std::get_if<StoredArray>(&value)) {
    if (isConstant) addScalar(node.results[0], *array, storage);
  } else if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&value)) {
    add(**graph, storage);
  }
}

}  // namespace partita::onnx_import
