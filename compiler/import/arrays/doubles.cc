#include "compiler/import/arrays/doubles.h"

#include "base/support/text.h"
#include "ir/dialect/weight_notes.h"

namespace partita::arrays {
namespace {

bool isDouble(const std::optional<Array>& array) {
  return array && array->type == DType::F64 && !array->isEmpty();
}

}  // namespace

void Doubles::see(Work work, const std::vector<std::optional<Array>>& operands,
                  const std::vector<std::optional<Array>>& results,
                  llvm::function_ref<std::string()> place) {
  if (!first_.empty() || operands.empty() || results.empty() || !results[0] || work == Work::Moves)
    return;
  const bool casts = work == Work::Casts;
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
  first_ = place();
}

void Doubles::seeOutput(const std::string& name, const Array& array) {
  if (!first_.empty() || !isDouble(array) || widened_.contains(array.value)) return;
  first_ = "the output " + printable(name);
}

void Doubles::mark(mlir::ModuleOp graph) const {
  if (first_.empty()) return;
  graph->setAttr(ir::kDoublesAttr, mlir::StringAttr::get(graph.getContext(), first_));
}

}  // namespace partita::arrays
