#include "compiler/driver/batch_rows.h"

#include <set>

#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita {
namespace {

// An op's kind and settings as uniqued pointers, and its elements for one row.
using Trace = std::pair<std::vector<const void*>, int64_t>;

std::multiset<Trace> tracesOf(mlir::ModuleOp graph) {
  const ir::DimensionClasses classes(graph);
  std::multiset<Trace> traces;
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (op.getNumResults() == 0) continue;
    Trace trace{{op.getName().getAsOpaquePointer()}, 1};
    const auto settings =
        llvm::dyn_cast_if_present<mlir::DictionaryAttr>(op.getPropertiesAsAttribute());
    for (const mlir::NamedAttribute setting :
         settings ? settings.getValue() : llvm::ArrayRef<mlir::NamedAttribute>()) {
      // Texts name factors and files.
      if (llvm::isa<mlir::StringAttr, mlir::DenseI64ArrayAttr>(setting.getValue())) continue;
      trace.first.push_back(setting.getValue().getAsOpaquePointer());
    }
    for (const int dimension : classes.ofValue(op.getResult(0))) {
      if (!ir::has(classes.batch(), dimension)) trace.second *= classes.sizeOf(dimension);
    }
    traces.insert(std::move(trace));
  }
  return traces;
}

}  // namespace

bool combinesItsOnlyRow(mlir::ModuleOp imported) {
  llvm::DenseMap<mlir::Value, size_t> rowDims;
  const auto startsWithOne = [](mlir::Value value) {
    return ir::rankOf(value) > 0 && ir::shapeOf(value).front() == 1;
  };
  for (mlir::Operation& op : ir::bodyOf(imported)) {
    if (llvm::isa<ir::InputOp>(op) && startsWithOne(op.getResult(0))) rowDims[op.getResult(0)] = 0;
    if (!llvm::isa<ir::FactorOp>(op)) continue;
    const mlir::Value result = op.getResult(0);
    const ir::Factors kept = ir::factorMapOf(&op).result;
    for (const ir::Term& term : ir::termsOf(&op)) {
      if (!rowDims.contains(term.value)) continue;
      const size_t dim = rowDims.lookup(term.value);
      const int factor = term.factors[dim];
      const auto place = llvm::find(kept, factor);
      // A product also drops a dimension that it only broadcasts.
      const auto hasIt = [&](const ir::Term& other) { return ir::has(other.factors, factor); };
      const bool sums =
          llvm::isa<ir::ReduceOp, ir::ArgMaxOp, ir::TopKOp, ir::CombineOp, ir::ScatterAddOp,
                    ir::ScatterOp>(op) ||
          (llvm::isa<ir::DotOp, ir::GroupedDotOp>(op) && llvm::all_of(ir::termsOf(&op), hasIt));
      if (ir::has(ir::axesOf(&op), factor) || (sums && place == kept.end())) return true;
      if (place != kept.end()) {
        rowDims.try_emplace(result, place - kept.begin());
      } else if (dim == 0 && ir::rankOf(result) > 0 &&
                 (startsWithOne(result) || llvm::isa<ir::ReshapeOp>(op))) {
        // A reshape leaves the rows outermost, even where it flattens them away.
        rowDims.try_emplace(result, 0);
      }
    }
  }
  return false;
}

bool treatRowsAlike(mlir::ModuleOp first, mlir::ModuleOp second) {
  return ir::independentBatchRows(first) != 0 && ir::independentBatchRows(second) != 0 &&
         tracesOf(first) == tracesOf(second);
}

}  // namespace partita
