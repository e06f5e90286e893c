// A step that only runs the model may have stages and microbatches too.

#include "base/support/error.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/builder/unused_ops.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/steps.h"
#include "passes/autodiff/train.h"
#include "passes/passes.h"
#include "passes/pipeline/cut.h"

namespace partita::passes {

#define GEN_PASS_DEF_INFER
#include "passes/passes.h.inc"

namespace {

// Makes the output hold all the microbatches' rows.
void stackRows(ir::OutputOp output, int64_t microbatches) {
  const mlir::Value rows = output.getValue();
  Layout layout = ir::heldLayoutOf(output).value_or(restingLayoutOf(rows.getDefiningOp()));
  Shape shape = ir::shapeOf(rows);
  layout.dims.insert(layout.dims.begin(), Axes());
  shape.insert(shape.begin(), microbatches);
  mlir::OpBuilder builder(output);
  auto stack =
      ir::StackOp::create(builder, output.getLoc(),
                          ir::tensorType(output.getContext(), ir::dtypeOf(rows), shape), rows);
  ir::setName(stack, output.getLabel());
  ir::setHeldLayout(stack, layout);
  output.getValueMutable().assign(stack);
  ir::setHeldLayout(output, layout);

  if (microbatches == 1) return;
  Shape declared = output.getShape().empty() ? Shape{1} : output.getShape().vec();
  declared.front() *= microbatches;
  output.setShape(declared);
}

struct Infer : impl::InferBase<Infer> {
  void run(mlir::ModuleOp graph) override {
    if (!ir::bodyOf(graph).getOps<ir::EndMicrobatchesOp>().empty()) {
      refuse("the graph already loops over microbatches");
    }
    const Pipeline pipeline = ir::pipelineOf(graph);
    if (pipeline == Pipeline()) return markAllAnalysesPreserved();
    const auto outputs = llvm::to_vector(ir::bodyOf(graph).getOps<ir::OutputOp>());
    cutIntoChunks(graph);
    const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph);
    train::StepBuilder(graph, "").endMicrobatches();
    Finishes finishes(graph);
    for (ir::OutputOp output : outputs) {
      stackRows(output, pipeline.microbatches);
      finishes.enter(pieces.lookup(output).stageIn(pipeline));
      output->moveBefore(ir::bodyOf(graph).getTerminator());
    }
    if (pipeline.microbatches > 1) train::startMicrobatches(graph, pipeline.microbatches);
    ir::eraseUnusedOps(graph);
  }
};

}  // namespace

int64_t buildInferenceStep(mlir::ModuleOp graph) {
  const int64_t rows = ir::independentBatchRows(graph) * ir::pipelineOf(graph).microbatches;
  runPasses(graph, {createInfer});
  return rows;
}

}  // namespace partita::passes
