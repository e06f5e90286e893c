// Cuts a product and the collective beside it into parts along the product's rows. They come in an
// order in which each part can travel while its neighbour is multiplied; the overlap pass does
// that.

#include "backend/step/split_products.h"

#include "llvm/ADT/SetVector.h"

#include "backend/step/overlap_hazards.h"
#include "backend/step/passes.h"
#include "backend/step/split_pairs.h"

namespace partita::backend::step {

#define GEN_PASS_DEF_SPLITPRODUCTS
#include "backend/step/passes.h.inc"

namespace {

// Some slabs, or some rows of each member's piece of one slab. Those lie packed while they travel.
struct Part {
  Share slabs;
  std::optional<Range> pieceRows;
};

std::vector<Part> partsOf(const FoundPair& pair, int64_t count) {
  std::vector<Part> parts;
  if (!pair.facts.cutsPieces(count)) {
    for (Share& share : sharesOf(pair.slabs, count)) parts.push_back({std::move(share)});
    return parts;
  }
  for (int64_t slab = 0; slab < pair.facts.slabs; ++slab) {
    const int64_t cuts = sliceOf(count, pair.facts.slabs, slab).size();
    for (int64_t index = 0; index < cuts; ++index)
      parts.push_back({{slab, 1}, sliceOf(pair.facts.pieceRows, cuts, index)});
  }
  return parts;
}

class Splitter {
 public:
  Splitter(FoundPair pair, const Mesh& mesh, int64_t count)
      : pair_(std::move(pair)),
        builder_(pair_.place),
        parts_(partsOf(pair_, count)),
        cut_(cutOf(pair_.transfer)),
        isGather_(pair_.facts.kind == ReshardKind::AllGather),
        slabRows_(*quotientOf(pair_.products.front().getM(), pair_.slabs)) {
    const Exchange exchange = pair_.transfer.exchange(mesh);
    slabPiece_ = *quotientOf(isGather_ ? exchange.sent : exchange.received, pair_.slabs);
  }

  void run() {
    for (mlir::Operation* gather : pair_.needed) gather->moveBefore(pair_.place);
    if (isGather_) {
      splitGather();
    } else {
      splitSum();
    }
    erase(pair_.transfer);
    for (const MatmulOp product : pair_.products) erase(product);
  }

 private:
  void splitGather() {
    // All parts set off where the whole did, so they also travel while weights are waited for.
    builder_.setInsertionPoint(pair_.transfer);
    llvm::SmallVector<mlir::Value> rows;
    for (size_t at = 0; at < parts_.size(); ++at) rows.push_back(gather(at));
    builder_.setInsertionPoint(pair_.place);
    for (size_t at = 0; at < parts_.size(); ++at) {
      for (const MatmulOp whole : pair_.products) {
        MatmulOp product = productOf(whole, at);
        product.getAMutable().set(rows[at]);
        moveToPart(product.getOutMutable(), product.getPitchOut(), at);
        moveResidualToPart(product, at);
      }
    }
  }

  void splitSum() {
    for (size_t at = 0; at < parts_.size(); ++at) {
      mlir::Value terms;
      for (const MatmulOp whole : pair_.products) {
        MatmulOp product = productOf(whole, at);
        moveToPart(product.getAMutable(), product.getPitchA(), at);
        if (terms) {
          product.getResidualMutable().assign(terms);
        } else {
          moveResidualToPart(product, at);
        }
        terms = bufferLike(product.getOut(), rowsOf(at) * pair_.width);
        product.getOutMutable().set(terms);
      }
      mlir::Operation* sum = transferOf(at);
      sum->setOperand(0, terms);
      sum->setOperand(1, pieceOf(sum->getOperand(1), at));
    }
  }

  // Returns where the part's products find their rows.
  mlir::Value gather(size_t at) {
    auto op = llvm::cast<AllGatherOp>(transferOf(at));
    op.getInMutable().set(pieceOf(op.getIn(), at));
    if (!pair_.facts.needsWhole) {
      op.getOutMutable().set(bufferLike(op.getOut(), rowsOf(at) * pair_.width));
      return op.getOut();
    }
    moveToPart(op.getOutMutable(), pair_.width, at);
    const std::optional<Range> rows = parts_[at].pieceRows;
    if (!rows) return op.getOut();
    op.setCut({1, cut_->dim, cut_->inner});
    op.setFirst(rows->begin * pair_.width.factor);
    op.setCount(rows->size() * pair_.width.factor);
    op.getStagingMutable().assign(bufferLike(op.getOut(), rowsOf(at) * pair_.width));
    return op.getStaging();
  }

  // With the part's sizes and staging, and still the whole transfer's operand and result.
  mlir::Operation* transferOf(size_t at) {
    const Part& part = parts_[at];
    mlir::Operation* op = copyOf(pair_.transfer, at);
    if (auto sum = llvm::dyn_cast<AllReduceOp>(op)) {
      sum.setCount(rowsOf(at) * pair_.width);
      return op;
    }
    Cut cut{1, {.size = rowsOf(at).largest()}, pair_.width};
    const bool wasStaged = op->getNumOperands() > 2;
    if (part.pieceRows) {
      if (wasStaged) op->eraseOperand(2);
    } else {
      cut = {*quotientOf(cut_->outer, pair_.slabs) * part.slabs.count, cut_->dim, cut_->inner};
      const int64_t members = pair_.facts.members;
      const int64_t piece = ceilDiv(cut.dim.size, cut.dim.parts * members);
      if (wasStaged)
        op->setOperand(2, bufferLike(op->getOperand(2), cut.outer * cut.inner * (members * piece)));
    }
    op->setAttr("cut", CutAttr::get(op->getContext(), cut));
    return op;
  }

  MatmulOp productOf(MatmulOp whole, size_t at) {
    auto product = llvm::cast<MatmulOp>(copyOf(whole, at));
    const std::optional<Range> rows = parts_[at].pieceRows;
    product.setM(rows ? rows->size() : rowsOf(at));
    if (!rows) return product;
    product.setBatch(pair_.facts.members);
    product.setGroup(llvm::ArrayRef(pair_.facts.group));
    product.setCut(Cut{1, cut_->dim, *quotientOf(cut_->inner, pair_.width)});
    product.setFirst(rows->begin);
    product.setPacksOut(!isGather_);
    return product;
  }

  mlir::Operation* copyOf(mlir::Operation* whole, size_t at) {
    mlir::Operation* copy = builder_.clone(*whole);
    setPart(copy, static_cast<int64_t>(at));
    return copy;
  }

  Size rowsOf(size_t at) const {
    const Part& part = parts_[at];
    return part.pieceRows ? part.pieceRows->size() * pair_.facts.members
                          : part.slabs.count * slabRows_;
  }

  // In a matrix with all the rows, to the part's first slab.
  void moveToPart(mlir::OpOperand& matrix, const Size& pitch, size_t at) {
    matrix.set(viewOf(matrix.get(), Affine::of(parts_[at].slabs.before * slabRows_ * pitch)));
  }

  void moveResidualToPart(MatmulOp product, size_t at) {
    if (product.getResidual())
      moveToPart(product.getResidualMutable()[0], product.getPitchOut(), at);
  }

  // The part of what one member gives a gather, or gets from a sum.
  mlir::Value pieceOf(mlir::Value piece, size_t at) {
    const Part& part = parts_[at];
    return viewOf(piece, Affine::of(part.slabs.before * slabPiece_) +
                             Affine::of(pair_.width * part.pieceRows.value_or(Range()).begin));
  }

  static mlir::Value viewOf(mlir::Value address, Affine offset) {
    if (offset.terms.empty()) return address;
    if (auto view = address.getDefiningOp<ViewOp>()) offset = offset + view.getOffset();
    BufferOp buffer = bufferOf(address);
    mlir::OpBuilder after(buffer.getContext());
    after.setInsertionPointAfter(buffer);
    return ViewOp::create(after, buffer.getLoc(), buffer.getType(), buffer, offset);
  }

  static mlir::Value bufferLike(mlir::Value address, const Size& elements) {
    const BufferOp whole = bufferOf(address);
    auto buffer = llvm::cast<BufferOp>(mlir::OpBuilder(whole).clone(*whole));
    buffer.setBytes(elements.largest() * byteWidth(buffer.getElement()));
    buffer.removeUsualBytesAttr();
    return buffer;
  }

  // With the temporaries that only it used, which would otherwise still take memory.
  static void erase(mlir::Operation* op) {
    const llvm::SmallSetVector<mlir::Value, 4> operands(op->operand_begin(), op->operand_end());
    op->erase();
    for (const mlir::Value operand : operands) {
      if (operand.use_empty()) operand.getDefiningOp()->erase();
    }
  }

  FoundPair pair_;
  mlir::OpBuilder builder_;
  std::vector<Part> parts_;
  std::optional<Cut> cut_;
  bool isGather_;
  Size slabRows_, slabPiece_;  // The product's rows in a slab, and one member's elements of it.
};

struct SplitProducts : impl::SplitProductsBase<SplitProducts> {
  using SplitProductsBase::SplitProductsBase;

  void runOn(ProgramOp program) override {
    // A product between two collectives goes with its sum.
    std::vector<Transfer> sums, gathers;
    program.walk([&](Transfer transfer) {
      if (!llvm::isa<StageOp, MicrobatchesOp, PieceOp>(transfer->getParentOp())) return;
      (llvm::isa<AllGatherOp>(*transfer) ? gathers : sums).push_back(transfer);
    });
    const Mesh mesh = program.mesh();
    llvm::for_each(sums, uncoverSum);
    for (const Transfer transfer : llvm::concat<Transfer>(sums, gathers)) {
      std::optional<FoundPair> pair = findPairOf(transfer, mesh);
      if (!pair) continue;
      const int64_t count = std::min(countParts ? countParts(pair->facts) : parts.getValue(),
                                     pair->facts.mostParts());
      if (count > 1) Splitter(*std::move(pair), mesh, count).run();
    }
  }

  std::function<int64_t(const ProductPair&)> countParts;
};

}  // namespace

std::unique_ptr<mlir::Pass> createSplitProductsBy(std::function<int64_t(const ProductPair&)> rule) {
  auto pass = std::make_unique<SplitProducts>();
  pass->countParts = std::move(rule);
  return pass;
}

}  // namespace partita::backend::step
