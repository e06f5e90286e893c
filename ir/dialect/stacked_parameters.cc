#include "ir/dialect/stacked_parameters.h"

#include "base/program/stacked_name.h"
#include "base/support/error.h"

namespace partita::ir {
namespace {

bool isPlace(mlir::Attribute attribute) {
  const auto pair = llvm::dyn_cast<mlir::ArrayAttr>(attribute);
  if (!pair || pair.size() != 2 || !llvm::isa<mlir::StringAttr>(pair[0])) return false;
  const auto offset = llvm::dyn_cast<mlir::IntegerAttr>(pair[1]);
  return offset && offset.getType().isSignlessInteger(64) && offset.getInt() >= 0;
}

}  // namespace

void markStacked(ParameterOp op) { op->setAttr(kStackedAttr, mlir::Builder(op).getArrayAttr({})); }

std::vector<FilePlace> filePlacesOf(ParameterOp op) {
  const std::optional<llvm::StringRef> first = op.getFile();
  if (!first) return {};
  std::vector<FilePlace> places = {{first->str(), static_cast<int64_t>(op.getOffset())}};
  if (!isStacked(op)) return places;
  for (const auto pair :
       op->getAttrOfType<mlir::ArrayAttr>(kStackedAttr).getAsRange<mlir::ArrayAttr>()) {
    places.push_back({llvm::cast<mlir::StringAttr>(pair[0]).str(),
                      llvm::cast<mlir::IntegerAttr>(pair[1]).getInt()});
  }
  return places;
}

void setFilePlaces(ParameterOp op, const std::vector<FilePlace>& places) {
  if (places.empty()) return;
  op.setFile(places.front().file);
  if (places.front().offset != static_cast<int64_t>(op.getOffset())) {
    op.setOffset(places.front().offset);
  }
  if (!isStacked(op)) return;
  mlir::Builder builder(op);
  llvm::SmallVector<mlir::Attribute> later;
  for (const auto& [file, offset] : llvm::drop_begin(places)) {
    later.push_back(
        builder.getArrayAttr({builder.getStringAttr(file), builder.getI64IntegerAttr(offset)}));
  }
  op->setAttr(kStackedAttr, builder.getArrayAttr(later));
}

std::string findStackFault(ParameterOp op) {
  if (!isStacked(op)) return "";
  const Shape shape = op.getShape().vec();
  const std::optional<StackedName> name = StackedName::parse(op.getLabel(), shape);
  if (!name) {
    return concat("is stacked, but its name does not count through the first dimensions of ",
                  toString(shape));
  }
  const auto later = op->getAttrOfType<mlir::ArrayAttr>(kStackedAttr);
  if (later && (!op.getFile() || (static_cast<int64_t>(later.size()) == name->memberCount() - 1 &&
                                  llvm::all_of(later, isPlace)))) {
    return "";
  }
  return concat("needs [\"file\", offset] in ", kStackedAttr.str(), " for each of the ",
                name->memberCount() - 1, " tensors after its first");
}

}  // namespace partita::ir
