// A step of several microbatches is the graph of one, in a loop.

#include <numeric>

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/row_sums.h"
#include "passes/autodiff/steps.h"
#include "passes/autodiff/train.h"

namespace partita::passes {
namespace {

void setRows(mlir::Operation* op, size_t dim, const std::function<int64_t(int64_t)>& change) {
  Shape shape = llvm::cast<ir::DeclaredOp>(op).getShape().vec();
  shape[dim] = change(shape[dim]);
  op->setAttr("shape", mlir::DenseI64ArrayAttr::get(op->getContext(), shape));
}

// Empty if nothing does.
std::string whatForbidsCutting(mlir::ModuleOp graph, const std::optional<train::RowSums>& sums) {
  if (sums) return sums->obstacle;
  mlir::Operation* mixer = ir::findRowMixer(graph);
  if (mixer == nullptr) return "";
  return concat("the ", ir::kindOf(mixer), " ", printable(ir::nameOf(mixer)),
                " does not treat the rows of a batch alike and apart");
}

// The declared dimension of an input or an output that has the batch's rows.
std::optional<size_t> declaredRowsOf(mlir::Operation* op) {
  if (auto output = llvm::dyn_cast<ir::OutputOp>(op)) {
    if (output.getShape().empty() || ir::isNextValue(output)) return std::nullopt;
    return 0;
  }
  auto input = llvm::dyn_cast<ir::InputOp>(op);
  const std::optional<train::RowPlace> place = input ? train::rowPlaceOf(input) : std::nullopt;
  return place ? std::optional(place->declaredDim) : std::nullopt;
}

}  // namespace

int64_t rowsToCut(mlir::ModuleOp graph) {
  const std::optional<train::RowSums> sums = train::findRowSums(graph);
  if (!sums) return ir::independentBatchRows(graph);
  return sums->obstacle.empty() ? sums->rows : 0;
}

void shrinkToMicrobatch(mlir::ModuleOp graph, int64_t microbatches) {
  if (microbatches == 1) return;
  const std::optional<train::RowSums> sums = train::findRowSums(graph);
  if (const std::string obstacle = whatForbidsCutting(graph, sums); !obstacle.empty()) {
    refuse("--microbatches ", microbatches, ": ", obstacle, ", so the batch cannot be cut");
  }
  const ir::DimensionClasses classes(graph);
  std::map<int, int64_t> divisors;
  int64_t rest = microbatches;
  for (int batchClass : classes.batch()) {
    rest /= divisors[batchClass] = std::gcd(rest, classes.sizeOf(batchClass));
  }
  if (rest != 1) {
    refuse("--microbatches ", microbatches, " does not divide the batch of ", rowsToCut(graph),
           " rows");
  }
  if (sums) train::markRowSums(graph, *sums);
  for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
    if (const std::optional<size_t> dim = declaredRowsOf(&op)) {
      setRows(&op, *dim, [&](int64_t rows) { return rows / microbatches; });
    }
    for (mlir::Value result : op.getResults()) {
      Shape shape = ir::shapeOf(result);
      for (auto [size, dimensionClass] : llvm::zip(shape, classes.ofValue(result))) {
        if (divisors.contains(dimensionClass)) size /= divisors[dimensionClass];
      }
      // An input that is not read has no class of the batch, and its factors do not matter.
      auto input = llvm::dyn_cast<ir::InputOp>(op);
      if (input && result.use_empty() && !sums) shape = input.getShape().vec();
      result.setType(ir::tensorType(graph.getContext(), ir::dtypeOf(result), shape));
    }
  }
}

void train::holdAllMicrobatches(ir::InputOp input, int64_t count) {
  const RowPlace place = rowPlaceOf(input).value_or(RowPlace());
  Layout layout = restingLayoutOf(input);
  Shape shape = ir::shapeOf(input);
  layout.dims.insert(layout.dims.begin() + static_cast<long>(place.dim), Axes());
  shape.insert(shape.begin() + static_cast<long>(place.dim), count);
  input.getResult().setType(ir::tensorType(input.getContext(), ir::dtypeOf(input), shape));
  ir::setHeldLayout(input, layout);
  setRows(input, place.declaredDim, [&](int64_t inOne) { return inOne * count; });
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
    const std::optional<RowPlace> place = rowPlaceOf(input);
    if (!place) continue;
    const DType type = ir::dtypeOf(input);
    holdAllMicrobatches(input, count);
    StepBuilder builder(graph, input.getLabel().str());
    const ir::Term all = builder.over(input, restingLayoutOf(input));
    const ir::Factors rows = ir::without(all.factors, {static_cast<int>(place->dim)});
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
