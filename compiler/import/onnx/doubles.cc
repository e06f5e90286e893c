#include "compiler/import/onnx/doubles.h"

#include "base/support/text.h"
#include "ir/dialect/weight_notes.h"

namespace partita::onnx_import {
namespace {

bool isDouble(const std::optional<Array>& array) {
  return array && array->type == DType::F64 && !array->isEmpty();
}

// Rounding before one of these gives what rounding after it does.
bool onlyMoves(llvm::StringRef type) {
  return llvm::is_contained<llvm::StringRef>(
      {"Concat", "Constant", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity",
       "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"},
      type);
}

}  // namespace

void Doubles::see(const Node& node, const std::string& name,
                  const std::vector<std::optional<Array>>& operands,
                  const std::vector<std::optional<Array>>& results) {
  if (!first_.empty() || results.empty() || !results[0] || onlyMoves(node.op.type)) return;
  const bool casts = node.op.type == "Cast" || node.op.type == "CastLike";
  if (casts && isDouble(results[0]) && !isDouble(operands[0]) && isFloat(operands[0]->type)) {
    widened_.insert(results[0]->value);
  }
  if (casts ? !isDouble(operands[0]) || isFloat(results[0]->type)
            : llvm::none_of(operands, isDouble)) {
    return;
  }
  // Exporters work out scales from shapes in doubles.
  const auto isKnownNumber = [&](const std::optional<Array>& operand) {
    return !isDouble(operand) ||
           (operand->size() == 1 && known_.find(operand->value, KnownValues::kCheap) != nullptr);
  };
  if (llvm::all_of(operands, isKnownNumber)) return;
  first_ = concat("the node ", printable(name), " (", node.op.type, ")");
}

void Doubles::seeOutput(const Port& port, const Array& array) {
  if (!first_.empty() || !isDouble(array) || widened_.contains(array.value)) return;
  first_ = "the output " + printable(port.name);
}

void Doubles::mark(mlir::ModuleOp graph) const {
  if (first_.empty()) return;
  graph->setAttr(ir::kDoublesAttr, mlir::StringAttr::get(graph.getContext(), first_));
}

}  // namespace partita::onnx_import
