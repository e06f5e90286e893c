#include "ir/dialect/weight_notes.h"

namespace partita::ir {
namespace {

constexpr llvm::StringLiteral kModuleNamesAttr = "partita.module_names";
// Names and reasons, in turn.
constexpr llvm::StringLiteral kAbsentAttr = "partita.absent";

std::vector<std::string> textsOf(mlir::Operation* op, llvm::StringRef name) {
  std::vector<std::string> texts;
  const auto list = op->getAttrOfType<mlir::ArrayAttr>(name);
  for (const mlir::Attribute item : list ? list.getValue() : llvm::ArrayRef<mlir::Attribute>()) {
    if (const auto text = llvm::dyn_cast<mlir::StringAttr>(item)) texts.push_back(text.str());
  }
  return texts;
}

void setTexts(mlir::Operation* op, llvm::StringRef name, const std::vector<std::string>& texts) {
  if (texts.empty()) return;
  const llvm::SmallVector<llvm::StringRef> items(texts.begin(), texts.end());
  op->setAttr(name, mlir::Builder(op).getStrArrayAttr(items));
}

}  // namespace

std::vector<std::string> moduleNamesOf(ParameterOp op) { return textsOf(op, kModuleNamesAttr); }

void setModuleNames(ParameterOp op, const std::vector<std::string>& names) {
  setTexts(op, kModuleNamesAttr, names);
}

std::map<std::string, std::string> absentParametersOf(mlir::ModuleOp graph) {
  const std::vector<std::string> texts = textsOf(graph, kAbsentAttr);
  std::map<std::string, std::string> absent;
  for (size_t at = 0; at + 1 < texts.size(); at += 2) absent[texts[at]] = texts[at + 1];
  return absent;
}

void setAbsentParameters(mlir::ModuleOp graph, const std::map<std::string, std::string>& absent) {
  std::vector<std::string> texts;
  for (const auto& [name, why] : absent) texts.insert(texts.end(), {name, why});
  setTexts(graph, kAbsentAttr, texts);
}

void dropWeightNotes(mlir::ModuleOp graph) {
  graph->removeAttr(kAbsentAttr);
  for (ParameterOp op : bodyOf(graph).getOps<ParameterOp>()) {
    op->removeAttr(kModuleNamesAttr);
    op->removeAttr(kUnsettledAttr);
  }
}

}  // namespace partita::ir
