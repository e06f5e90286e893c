// Checkpoints keep these summaries, so a change to their wording makes old runs refuse to resume.
// They leave out all that another batch size, sequence length or rate of dropout changes.

#include "base/support/checksum.h"
#include "compiler/driver/graph_summary.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "llvm/ADT/StringExtras.h"

#include "base/checkpoints/config.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/manifest.h"
#include "base/support/error.h"
#include "base/support/file_copy.h"
#include "compiler/import/onnx/storage.h"
#include "compiler/import/onnx/weights/weight_editor.h"
#include "ir/dialect/annotations.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<std::string>;

std::string textOf(double value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), static_cast<float>(value)).ptr};
}

std::string stepOf(const std::string& op, const std::vector<std::string>& settings) {
  return settings.empty() ? op : concat(op, "(", llvm::join(settings, ", "), ")");
}

// From the file and not the imported graph, which differs between releases.
class OnnxSteps {
 public:
  OnnxSteps(const fs::path& file, mlir::ModuleOp imported) : storage_(file) {
    for (ir::ParameterOp op : ir::bodyOf(imported).getOps<ir::ParameterOp>()) {
      parameters_.insert(ir::nameOf(op));
    }
    const onnx_import::Model model = onnx_import::parseModel(storage_.modelBytes());
    add(model.graph);
    for (const auto& [key, function] : model.functions) add(function.body);
  }

  Steps steps;

 private:
  static bool onlyArranges(const std::string& type) {
    static const std::set<std::string> kTypes = {
        "Cast",    "CastLike", "Concat", "Constant", "ConstantOfShape", "Dropout",  "Expand",
        "Flatten", "Identity", "Range",  "Reshape",  "Shape",           "Size",     "Slice",
        "Split",   "Squeeze",  "Tile",   "Gather",   "Transpose",       "Unsqueeze"};
    return kTypes.contains(type);
  }

  void addScalar(const std::string& name, const onnx_import::StoredArray& array) {
    if (!onnx_import::WeightEditor::holdsFloats(array) || !onnx_import::isSingle(array)) return;
    if (parameters_.contains(name)) return;
    if (std::holds_alternative<onnx_import::StoredArray::External>(array.data)) return;
    try {
      scalars_[name] = storage_.read(array).reals()[0];
    } catch (const Error&) {
      // The importer has passed it, so nothing reads it.
      return;
    }
  }

  void addAttribute(const onnx_import::Node& node, const std::string& name,
                    const onnx_import::Attribute& value, std::vector<std::string>& settings) {
    // These tell an export for training from one for inference, or go with a transposed weight.
    if (name == "training_mode" || name == "momentum" || name.starts_with("trans")) return;
    const bool isConstant = node.op.type == "Constant" && !node.results.empty();
    if (const auto* real = std::get_if<double>(&value)) {
      if (isConstant) scalars_[node.results[0]] = *real;
      settings.push_back(name + "=" + textOf(*real));
    } else if (const auto* whole = std::get_if<int64_t>(&value)) {
      settings.push_back(concat(name, "=", *whole));
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      settings.push_back(name + "=" + *text);
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      settings.push_back(name + "=" + toString(*list));
    } else if (const auto* array = std::get_if<onnx_import::StoredArray>(&value)) {
      if (isConstant) addScalar(node.results[0], *array);
    } else if (const auto* graph = std::get_if<std::shared_ptr<const onnx_import::Graph>>(&value)) {
      add(**graph);
    }
  }

  void add(const onnx_import::Graph& graph) {
    for (const auto& [name, array] : graph.initializers) addScalar(name, array);
    for (const onnx_import::Node& node : graph.nodes) {
      std::vector<std::string> settings;
      for (const std::string& operand : node.operands) {
        if (scalars_.contains(operand)) settings.push_back(textOf(scalars_.at(operand)));
      }
      for (const auto& [name, value] : node.attributes) addAttribute(node, name, value, settings);
      if (!onlyArranges(node.op.type)) steps.push_back(stepOf(node.op.toString(), settings));
    }
  }

  onnx_import::Storage storage_;
  std::set<std::string> parameters_;
  std::map<std::string, double> scalars_;
};

// A mean divides a sum by a count that depends on the sizes.
void addScalars(mlir::Operation& op, std::vector<std::string>& settings) {
  for (const mlir::Value operand : op.getOperands()) {
    if (operand.getDefiningOp<ir::ReduceOp>()) return;
  }
  for (const mlir::Value operand : op.getOperands()) {
    auto constant = operand.getDefiningOp<ir::ConstantOp>();
    const auto values =
        constant ? llvm::dyn_cast<mlir::DenseFPElementsAttr>(constant.getValue()) : nullptr;
    if (!values || !values.isSplat()) continue;
    settings.push_back(textOf(values.getSplatValue<llvm::APFloat>().convertToDouble()));
  }
}

Steps stepsOf(mlir::ModuleOp graph) {
  Steps steps;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!llvm::isa<ir::FactorOp>(op) || llvm::isa<ir::ReshapeOp, ir::DropoutOp>(op)) continue;
    std::vector<std::string> settings;
    addScalars(op, settings);
    if (auto reduce = llvm::dyn_cast<ir::ReduceOp>(op)) {
      settings.push_back(stringifyEnum(reduce.getCombiner()).str());
    }
    for (const char* name : {"epsilon", "scale"}) {
      if (const auto value = op.getAttrOfType<mlir::FloatAttr>(name)) {
        settings.push_back(concat(name, "=", textOf(value.getValueAsDouble())));
      }
    }
    if (auto attention = llvm::dyn_cast<ir::AttentionOp>(op); attention && attention.getWindow()) {
      settings.push_back(concat("window=", attention.getWindow()));
    }
    for (const char* name : {"causal", "log"}) {
      if (op.hasAttr(name)) settings.emplace_back(name);
    }
    steps.push_back(stepOf(ir::kindOf(&op), settings));
  }
  return steps;
}

}  // namespace

void describeModel(const fs::path& model, mlir::ModuleOp imported, const fs::path& folder) {
  if (is_directory(model)) {
    // A training step's folder has all the model's files.
    if (create_directory(folder / kModelFolder)) {
      copyFile(model / "config.json", folder / kModelFolder / "config.json");
    }
    return;
  }
  const bool isOnnx = llvm::StringRef(model.extension().string()).equals_insensitive(".onnx");
  const Steps steps = isOnnx ? OnnxSteps(model, imported).steps : stepsOf(imported);
  std::map<std::string, int64_t> summary = {{kGraphOrderKey, checksumOf(llvm::join(steps, "\n"))}};
  for (const std::string& step : steps) ++summary[step];
  writeFileAtomically(
      folder / kGraphSummaryFile,
      nlohmann::json(summary).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace partita
