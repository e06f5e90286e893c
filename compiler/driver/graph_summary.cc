// Weight checkpoints keep these summaries, so a change to their wording makes old runs refuse to
// resume. They leave out all that another batch size, sequence length or rate of dropout changes.

#include "compiler/driver/graph_summary.h"

#include <nlohmann/json.hpp>

#include "llvm/ADT/StringExtras.h"

#include "base/checkpoints/config.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/file_copy.h"
#include "compiler/import/arrays/step_text.h"
#include "ir/dialect/annotations.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using arrays::stepOf, arrays::textOfSetting;
using Steps = std::vector<std::string>;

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
    settings.push_back(textOfSetting(values.getSplatValue<llvm::APFloat>().convertToDouble()));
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
        settings.push_back(concat(name, "=", textOfSetting(value.getValueAsDouble())));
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

void describeModel(const ModelSource& model, const fs::path& folder) {
  if (formatOf(model.path()) == ModelFormat::HuggingFace) {
    // A training step's folder has all the model's files.
    if (create_directory(folder / kModelFolder)) {
      copyFile(model.path() / "config.json", folder / kModelFolder / "config.json");
    }
    writeFileAtomically(folder / kModelFolder / kUsedFieldsFile, model.imported().usedFields);
    return;
  }
  const ImportedModel& imported = model.imported();
  const Steps steps = imported.onnx    ? imported.onnx->steps
                      : imported.torch ? imported.torch->steps
                                       : stepsOf(*imported.graph);
  std::map<std::string, int64_t> summary = {{kGraphOrderKey, checksumOf(llvm::join(steps, "\n"))}};
  for (const std::string& step : steps) ++summary[step];
  writeFileAtomically(
      folder / kGraphSummaryFile,
      nlohmann::json(summary).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace partita
