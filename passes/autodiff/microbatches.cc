// A step of several microbatches is the graph of one, in a loop.

#include <numeric>

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/steps.h"
#include "passes/autodiff/train.h"

namespace partita::passes {
namespace {

void setRows(mlir::Operation* op, const std::function<int64_t(int64_t)>& change) {
  Shape shape = llvm::cast<ir::DeclaredOp>(op).getShape().vec();
  shape.front() = change(shape.front());
  op->setAttr("shape", mlir::DenseI64ArrayAttr::get(op->getContext(), shape));
}

}  // namespace

void shrinkToMicrobatch(mlir::ModuleOp graph, int64_t microbatches) {
  if (microbatches == 1) return;
  if (mlir::Operation* mixer = ir::findRowMixer(graph)) {
    refuse("--microbatches ", microbatches, ": the ", ir::kindOf(mixer), " ",
           printable(ir::nameOf(mixer)),
           " does not treat the rows of a batch alike and apart, so the batch cannot be cut");
  }
  const ir::DimensionClasses classes(graph);
  std::map<int, int64_t> divisors;
  int64_t rest = microbatches;
  for (int batchClass : classes.batch()) {
    rest /= divisors[batchClass] = std::gcd(rest, classes.sizeOf(batchClass));
  }
  if (rest != 1) {
    refuse("--microbatches ", microbatches, " does not divide the batch of ",
           ir::independentBatchRows(graph), " rows");
  }
  for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
    if (llvm::isa<ir::InputOp, ir::OutputOp>(op)) {
      setRows(&op, [&](int64_t rows) { return rows / microbatches; });
    }
    for (mlir::Value result : op.getResults()) {
      Shape shape = ir::shapeOf(result);
      for (auto [size, dimensionClass] : llvm::zip(shape, classes.ofValue(result))) {
        if (divisors.contains(dimensionClass)) size /= divisors[dimensionClass];
      }
      // An input that is not read has no class of the batch, and its factors do not matter.
      auto input = llvm::dyn_cast<ir::InputOp>(op);
      if (input && result.use_empty()) shape = input.getShape().vec();
      result.setType(ir::tensorType(graph.getContext(), ir::dtypeOf(result), shape));
    }
  }
}

mlir::Value train::startMicrobatches(mlir::ModuleOp graph, int64_t count) {
  mlir::Block& body = ir::bodyOf(graph);
  mlir::OpBuilder first = mlir::OpBuilder::atBlockBegin(&body);
  const mlir::Value index = ir::MicrobatchOp::create(
      first, first.getUnknownLoc(), ir::tensorType(graph.getContext(), DType::I64, {}), count);
  const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph);
  std::map<ir::Piece, mlir::Operation*> starts;
  for (ir::PieceOp start : body.getOps<ir::PieceOp>()) starts[ir::pieceOf(start)] = start;
  for (ir::InputOp input : body.getOps<ir::InputOp>()) {
    if (input.getShape().empty()) continue;
    Layout layout = restingLayoutOf(input);
    Shape shape = ir::shapeOf(input);
    const DType type = ir::dtypeOf(input);
    const ir::Factors rows = ir::firstFactors(shape.size(), 1);
    layout.dims.insert(layout.dims.begin(), Axes());
    shape.insert(shape.begin(), count);
    input.getResult().setType(ir::tensorType(graph.getContext(), type, shape));
    ir::setHeldLayout(input, layout);
    setRows(input, [&](int64_t inOne) { return inOne * count; });

    StepBuilder builder(graph, input.getLabel().str());
    const ir::Term all = builder.over(input, layout);
    // Each chunk picks the rows for itself.
    std::map<ir::Piece, mlir::Value> picks;
    for (mlir::OpOperand* use : llvm::to_vector(llvm::make_pointer_range(input->getUses()))) {
      const ir::Piece piece = pieces.lookup(use->getOwner()).scope();
      mlir::Value& pick = picks[piece];
      if (!pick) {
        pick =
            builder.create<ir::GatherOp>({all, {index, {}}}, {.type = type, .result = rows}).value;
        pick.getDefiningOp()->moveAfter(starts.empty() ? input.getOperation() : starts.at(piece));
      }
      use->set(pick);
    }
  }
  return index;
}

}  // namespace partita::passes
