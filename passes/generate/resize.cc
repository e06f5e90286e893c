#include "base/support/error.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_RESIZE
#include "passes/passes.h.inc"

namespace {

// An input's first dimension is the one that varies; those that are no section are caches.
int64_t rowsOf(ir::InputOp input, const ResizeOptions& sizes) {
  const llvm::StringRef label = input.getLabel();
  if (label == ir::kTokenIdsInput || label == ir::kPositionsInput) return sizes.tokens;
  if (label == ir::kLastTokensInput) return sizes.sequences;
  if (label == ir::kSequencesInput) return sizes.sequences * kSequenceWords;
  return label == ir::kPagesInput ? sizes.listedPages : sizes.cachePages;
}

template <class Op>
void declareRows(Op op, mlir::Value value) {
  Shape shape = op.getShape().vec();
  shape.front() = ir::shapeOf(value).front();
  op.setShape(shape);
}

struct Resize : impl::ResizeBase<Resize> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    const ResizeOptions sizes{tokens, sequences, listedPages, cachePages};
    const auto isScalar = [](ir::DeclaredOp op) {
      return !llvm::isa<ir::ParameterOp>(op) && op.getShape().empty();
    };
    if (!ir::generationOf(graph) ||
        llvm::any_of(ir::bodyOf(graph).getOps<ir::DeclaredOp>(), isScalar))
      refuse("the graph is no generation step");
    const ir::DimensionClasses classes(graph);
    std::map<int, int64_t> resized;
    for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) {
      resized[classes.ofValue(input).front()] = rowsOf(input, sizes);
    }
    for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
      for (mlir::Value result : op.getResults()) {
        Shape shape = ir::shapeOf(result);
        for (auto [size, dimensionClass] : llvm::zip(shape, classes.ofValue(result))) {
          if (resized.contains(dimensionClass)) size = resized[dimensionClass];
        }
        result.setType(ir::tensorType(graph.getContext(), ir::dtypeOf(result), shape));
      }
      if (auto input = llvm::dyn_cast<ir::InputOp>(op)) declareRows(input, input);
      if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) declareRows(output, output.getValue());
      // These attributes hold the sizes too.
      if (const auto strategy = ir::strategyOf(&op)) ir::setStrategy(&op, *strategy);
      if (const auto held = ir::heldLayoutOf(&op)) ir::setHeldLayout(&op, *held);
    }
  }
};

}  // namespace
}  // namespace partita::passes
