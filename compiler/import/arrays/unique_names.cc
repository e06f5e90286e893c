#include "compiler/import/arrays/unique_names.h"

#include "llvm/ADT/StringMap.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"

namespace partita::arrays {
namespace {

template <class Op, class Rename>
void numberRepeats(mlir::ModuleOp graph, const llvm::DenseSet<mlir::Operation*>& favoured,
                   Rename rename) {
  llvm::StringMap<int64_t> counts;
  std::vector<Op> others;
  for (Op op : ir::bodyOf(graph).getOps<Op>()) {
    if (!favoured.contains(op) || !counts.try_emplace(ir::nameOf(op), 1).second) {
      others.push_back(op);
    }
  }
  for (Op op : others) {
    const std::string stem = ir::nameOf(op);
    std::string name = stem;
    while (!counts.try_emplace(name, 1).second) name = concat(stem, "_", ++counts[stem]);
    if (name != stem) rename(op, name);
  }
}

}  // namespace

void makeNamesUnique(mlir::ModuleOp graph, const llvm::DenseSet<mlir::Operation*>& favoured) {
  numberRepeats<ir::FactorOp>(graph, favoured, ir::setName);
  numberRepeats<ir::ParameterOp>(
      graph, favoured, [](ir::ParameterOp op, const std::string& name) { op.setLabel(name); });
}

}  // namespace partita::arrays
