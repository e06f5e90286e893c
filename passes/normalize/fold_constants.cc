// Computes small constant subgraphs. Large ones stay as ops: a kernel makes them faster than it
// could read them, and they keep their structure for the passes that look for it.

#include "ir/builder/unused_ops.h"
#include "passes/normalize/constants.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_FOLDCONSTANTS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

constexpr int64_t kMostElements = 1 << 12;
constexpr int64_t kMostWork = 1 << 16;
constexpr int64_t kLongestSum = 1 << 21;

bool isBroadcast(Operation* op) {
  return functionOf(op->getResult(0)) == Function::Copy &&
         sizeOf(op->getResult(0)) > sizeOf(op->getOperand(0));
}

bool isSmall(Operation* op, const Constants& constants) {
  return llvm::isa<ir::FactorOp>(op) && constants.isCheap(op->getResult(0), kMostWork) &&
         sizeOf(op->getResult(0)) <= kMostElements && !isBroadcast(op);
}

// Models store masks and positions for the longest sequence, and slice what they need.
bool isPartOfStored(Operation* op) {
  if (!llvm::isa<ir::SliceOp>(op)) return false;
  auto stored = op->getOperand(0).getDefiningOp<ir::ConstantOp>();
  return stored && !stored.getValue().isSplat();
}

// The answer of a comparison of positions, if it is the same everywhere.
std::optional<double> findOnlyAnswer(Value value, const Constants& constants) {
  const std::optional<Function> function = functionOf(value);
  const std::optional<Progression> difference = constants.differenceOf(value);
  if (!function || !difference) return std::nullopt;
  const auto [least, greatest] = difference->bounds(ir::shapeOf(value));
  const bool answer = compare(*function, least);
  const bool isSame = compare(*function, greatest) == answer &&
                      compare(*function, std::clamp<int64_t>(0, least, greatest)) == answer;
  return isSame ? std::optional(answer ? 1.0 : 0.0) : std::nullopt;
}

// Running sums hide what is constant from the passes that read structure. Models number the
// sequences that are packed into a row so, and get 0 throughout if there is just one.
std::optional<double> findOnlySum(Value value, Constants& constants) {
  if (!value.getDefiningOp<ir::CumSumOp>()) return std::nullopt;
  const ir::Tensor* sums = constants.evaluate(value, kLongestSum);
  const auto isZero = [&](int64_t at) { return sums->real(at) == 0; };
  if (sums == nullptr || !llvm::all_of(llvm::seq(sums->size()), isZero)) return std::nullopt;
  return 0;
}

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    Constants constants(graph);
    const auto needsOwnValue = [&](Operation* reader) { return !isSmall(reader, constants); };
    for (Operation& op : ir::bodyOf(graph)) {
      if (op.getNumResults() == 0 || !constants.isConstant(op.getResult(0))) continue;
      Value result = op.getResult(0);
      std::optional<double> only = findOnlyAnswer(result, constants);
      if (!only) only = findOnlySum(result, constants);
      if (only) {
        Form form;
        form.add(createScalar(&op, *only, ir::dtypeOf(result)));
        form.result = addFactors(form.sizes, ir::shapeOf(result));
        takeOver(&op, createElementwise(&op, Function::Copy, form, ir::dtypeOf(result)));
      } else if (isPartOfStored(&op) ||
                 (isSmall(&op, constants) && llvm::any_of(op.getUsers(), needsOwnValue))) {
        result.replaceAllUsesWith(createConstant(&op, *constants.evaluate(result, INT64_MAX)));
      }
      hasFound |= result.use_empty();
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
