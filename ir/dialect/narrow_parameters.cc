#include "ir/dialect/narrow_parameters.h"

#include "base/checkpoints/narrow_weight.h"
#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"

namespace partita::ir {

std::optional<NarrowWeight> narrowOf(ParameterOp op) {
  if (!op->hasAttr(kNarrowAttr)) return std::nullopt;
  if (const auto fields = op->getAttrOfType<mlir::DictionaryAttr>(kNarrowAttr)) {
    if (const auto stored = fields.getAs<mlir::StringAttr>("stored"))
      return parseNarrowWeight(stored.getValue(), kNarrowAttr.str());
    const auto columns = fields.getAs<mlir::IntegerAttr>("columns");
    const auto inner = fields.getAs<mlir::IntegerAttr>("inner");
    const auto name = fields.getAs<mlir::StringAttr>("rounding");
    const auto rounding = name ? valueNamed<NarrowFormat>(name.getValue()) : std::nullopt;
    const auto isCount = [](mlir::IntegerAttr count) {
      return count && count.getType().isSignlessInteger(64);
    };
    if (isCount(columns) && isCount(inner) && rounding)
      return NarrowWeight{columns.getInt(), inner.getInt(), *rounding};
  }
  refuse("needs `columns`, `inner` and `rounding` in ", kNarrowAttr.str());
}

void setNarrow(ParameterOp op, const NarrowWeight& narrow) {
  mlir::Builder builder(op);
  mlir::NamedAttrList fields;
  if (narrow.file) {
    fields.set("stored", builder.getStringAttr(toJson(narrow)));
  } else {
    fields.set("columns", builder.getI64IntegerAttr(narrow.columns));
    fields.set("inner", builder.getI64IntegerAttr(narrow.inner));
    fields.set("rounding", builder.getStringAttr(partita::nameOf(narrow.rounding)));
  }
  op->setAttr(kNarrowAttr, fields.getDictionary(op.getContext()));
}

std::optional<NarrowWeight> heldNarrowOf(ParameterOp op) {
  if (op.getRole() != WeightRole::Frozen) return std::nullopt;
  std::optional<NarrowWeight> narrow = narrowOf(op);
  return narrow && columnFactorsOf(*narrow, shapeOf(op)) ? narrow : std::nullopt;
}

std::string findNarrowFault(ParameterOp op) {
  try {
    const std::optional<NarrowWeight> narrow = narrowOf(op);
    if (!narrow) return "";
    if (!isFloat(dtypeOf(op))) return "is narrow, but holds no floats";
    if (narrow->rounding != NarrowFormat::None && op.getRole() != WeightRole::Frozen)
      return "is rounded to a narrow format, so it cannot be trained";
    std::string fault =
        partita::findNarrowFault(*narrow, elementCount(shapeOf(op)), std::ssize(filePlacesOf(op)));
    if (fault.empty() && narrow->rounding != NarrowFormat::None && !heldNarrowOf(op))
      return "has no dimensions that make its columns";
    return fault;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace partita::ir
