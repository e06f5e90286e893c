#include "backend/step/split_pairs.h"

#include "backend/step/overlap_hazards.h"
#include "backend/step/weight_casts.h"

namespace partita::backend::step {
namespace {

using Ops = llvm::SmallVector<mlir::Operation*>;

// Statements between a collective and its products.
constexpr size_t kFarthestPartner = 32;

enum class Way { Up, Down };

// The statements on one side of `op`, nearest first.
Ops neighboursOf(mlir::Operation* op, Way way) {
  Ops found;
  while (found.size() < kFarthestPartner) {
    op = way == Way::Up ? op->getPrevNode() : op->getNextNode();
    if (op == nullptr || !llvm::isa<Statement>(op) || llvm::isa<StartOp, WaitOp>(op)) break;
    found.push_back(op);
  }
  return found;
}

// Null if none of them keeps `op` from passing it.
mlir::Operation* firstInTheWay(mlir::Operation* op, llvm::ArrayRef<mlir::Operation*> others) {
  const Touches own = touchesOf(op);
  const auto* found =
      llvm::find_if(others, [&](mlir::Operation* other) { return clash(own, touchesOf(other)); });
  return found == others.end() ? nullptr : *found;
}

// The longest call that follows the transfer before anything needs it.
std::optional<Work> coverOf(mlir::Operation* transfer) {
  const Ops later = neighboursOf(transfer, Way::Down);
  const mlir::Operation* user = firstInTheWay(transfer, later);
  std::optional<Work> longest;
  for (mlir::Operation* op : later) {
    if (op == user) break;
    if (!isLongCall(op)) continue;
    const Work work = llvm::cast<Statement>(op).work();
    if (!longest || work.flops() > longest->flops()) longest = work;
  }
  return longest;
}

// The gathers of weights that must go along if `op` moves up to just before `place`, in their
// order. Nothing if any other statement is in its way.
std::optional<Ops> neededToMoveUp(mlir::Operation* op, mlir::Operation* place) {
  Touches own = touchesOf(op);
  Ops needed;
  for (mlir::Operation* passed = op; passed != place;) {
    passed = passed->getPrevNode();
    const Touches others = touchesOf(passed);
    if (!clash(own, others)) continue;
    auto gather = llvm::dyn_cast<AllGatherOp>(passed);
    if (!gather || passed == place || !holdsWeights(bufferOf(gather.getIn()))) return std::nullopt;
    needed.insert(needed.begin(), passed);
    llvm::append_range(own, others);
  }
  return needed;
}

// Through the buffer itself or a view.
size_t usesOf(mlir::Value buffer) {
  size_t count = 0;
  for (mlir::Operation* user : buffer.getUsers()) {
    count += llvm::isa<ViewOp>(user) ? usesOf(user->getResult(0)) : 1;
  }
  return count;
}

bool isTemporary(mlir::Value address) {
  auto buffer = address.getDefiningOp<BufferOp>();
  return buffer && buffer.getKind() == BufferKind::Temporary;
}

// Null unless it is one product, not yet cut, whose rows are those of its first operand.
MatmulOp asRowProduct(mlir::Operation* op) {
  auto product = llvm::dyn_cast_if_present<MatmulOp>(op);
  const bool suits = product && product.getBatch() == 1 && !product.getTransposeA() &&
                     !product.getAccumulates() && !partOf(op);
  return suits ? product : nullptr;
}

// Null unless the product writes the buffer densely, for one reader alone.
MatmulOp asMakerOf(mlir::Value buffer, mlir::Operation* op) {
  MatmulOp product = asRowProduct(op);
  const bool suits = product && product.getOut() == buffer && isTemporary(buffer) &&
                     usesOf(buffer) == 2 && product.getPitchOut() == product.getN();
  return suits ? product : nullptr;
}

bool findReaders(FoundPair& pair) {
  const mlir::Value whole = pair.transfer.getOut();
  const Ops later = neighboursOf(pair.transfer, Way::Down);
  pair.place = firstInTheWay(pair.transfer, later);
  if (pair.place == nullptr || !isTemporary(whole)) return false;
  for (mlir::Operation* op : llvm::make_range(llvm::find(later, pair.place), later.end())) {
    MatmulOp product = asRowProduct(op);
    if (!product || product.getA() != whole || product.getPitchA() != product.getK()) continue;
    const auto isWhole = [&](mlir::Value operand) { return bufferOf(operand) == bufferOf(whole); };
    if (llvm::count_if(op->getOperands(), isWhole) > 1) continue;
    if (!pair.products.empty() &&
        (product.getM() != pair.products[0].getM() || product.getK() != pair.width)) {
      continue;
    }
    const std::optional<Ops> needed = neededToMoveUp(op, pair.place);
    // A later reader's weights are meant to arrive while the first is at work.
    if (!needed || (!needed->empty() && !pair.products.empty())) continue;
    llvm::append_range(pair.needed, *needed);
    pair.products.push_back(product);
    pair.width = product.getK();
  }
  pair.facts.needsWhole = usesOf(whole) > pair.products.size() + 1;
  return !pair.products.empty();
}

bool findMakers(FoundPair& pair) {
  const Ops earlier = neighboursOf(pair.transfer, Way::Up);
  MatmulOp last = asMakerOf(pair.transfer.getIn(), firstInTheWay(pair.transfer, earlier));
  if (!last) return false;
  // Each part of the sum is written before the later parts' operands are read.
  const auto isResult = [&](mlir::Value operand) {
    return bufferOf(operand) == bufferOf(pair.transfer.getOut());
  };
  if (llvm::any_of(last->getOperands(), isResult)) return false;
  pair.place = last;
  pair.products = {last};
  pair.width = last.getN();
  Ops passed;  // The last product's neighbours, but for the earlier ones of its chain.
  for (mlir::Operation* op : neighboursOf(last, Way::Up)) {
    const mlir::Value residual = pair.products.front().getResidual();
    if (!residual) break;
    MatmulOp maker = asMakerOf(residual, op);
    if (!maker) {
      passed.push_back(op);
      continue;
    }
    if (maker.getM() != last.getM() || maker.getN() != last.getN() ||
        llvm::any_of(op->getOperands(), isResult) || firstInTheWay(op, passed) != nullptr) {
      break;
    }
    pair.products.insert(pair.products.begin(), maker);
  }
  return true;
}

// Several readers are as one product with all their columns, and a chain with all its terms.
Work joinedWorkOf(FoundPair& pair) {
  Work sum = pair.products.front().work();
  for (MatmulOp product : llvm::drop_begin(pair.products)) {
    const Work more = product.work();
    sum.readBytes += more.readBytes;
    sum.writtenBytes += more.writtenBytes;
    if (pair.facts.kind == ReshardKind::AllGather) {
      sum.n += more.n;
    } else {
      sum.k += more.k;
    }
  }
  return sum;
}

// Says how far a piece can be cut, where the group shares out the rows.
void measurePieces(FoundPair& pair, const Cut& cut, const Size& rowsEach) {
  ProductPair& facts = pair.facts;
  const int64_t pieces = cut.dim.parts * facts.members;
  facts.isEven = cut.dim.splitsEvenly(pieces);
  // A short piece is read as if it were the longest, for which only a whole buffer has room.
  const bool isGather = facts.kind == ReshardKind::AllGather;
  const bool hasRoom = facts.isEven || !isGather || pair.transfer.getIn().getDefiningOp<BufferOp>();
  // A sum's parts lie packed, and their residual would have to.
  const bool mayPack = isGather ? !facts.needsWhole || pair.width.isConstant()
                                : !pair.products.front().getResidual();
  if (hasRoom && mayPack && cut.outer.isConstant() && rowsEach.isConstant())
    facts.pieceRows = ceilDiv(cut.dim.size, pieces) * rowsEach.factor;
}

// False if the collective's array is not the product's matrix.
bool measureRows(FoundPair& pair, const Size& elements) {
  const Size rows = pair.products.front().getM();
  if (rows * pair.width != elements || elements.largest() == 0) return false;
  pair.slabs = rows;
  const std::optional<Cut> cut = cutOf(pair.transfer);
  if (cut && cut->dim.varies()) return false;
  if (const std::optional<Size> rowsEach =
          cut ? quotientOf(cut->inner, pair.width) : std::nullopt) {
    pair.slabs = cut->outer;
    measurePieces(pair, *cut, *rowsEach);
  } else if (cut && !quotientOf(cut->outer, rows)) {
    return false;
  }
  pair.facts.slabs = mostSharesOf(pair.slabs);
  // Slabs of one buffer can be told apart only at constant places.
  if (pair.facts.needsWhole && !elements.isConstant() && pair.slabs != 1) {
    pair.facts.slabs = 1;
    pair.facts.pieceRows = 0;
  }
  return true;
}

int64_t leastOf(const Symbol& symbol) {
  const bool isFixed = symbol.kind == Symbol::Kind::Extent && !symbol.dim.varies();
  return isFixed ? symbol.dim.size / symbol.dim.parts : 0;
}

}  // namespace

std::optional<FoundPair> findPairOf(Transfer transfer, const Mesh& mesh) {
  const bool isGather = llvm::isa<AllGatherOp>(*transfer);
  if (!llvm::isa<AllGatherOp, ReduceScatterOp, AllReduceOp>(*transfer) || !transfer.mayStart() ||
      partOf(transfer) || holdsWeights(bufferOf(transfer.getIn()))) {
    return std::nullopt;
  }
  FoundPair pair{.transfer = transfer};
  if (!(isGather ? findReaders(pair) : findMakers(pair))) return std::nullopt;
  const Exchange exchange = transfer.exchange(mesh);
  const Size& elements = isGather ? exchange.received : exchange.sent;
  ProductPair& facts = pair.facts;
  facts.kind = exchange.kind;
  facts.group = exchange.group;
  facts.members = mesh.size(exchange.group);
  if (facts.members == 1 || !measureRows(pair, elements)) return std::nullopt;
  facts.bytes = elements.largest() * byteWidth(elementOf(transfer.getOut()));
  facts.product = joinedWorkOf(pair);
  facts.isStaged = transfer->getNumOperands() > 2;
  facts.cover = coverOf(transfer);
  return pair;
}

void uncoverSum(Transfer sum) {
  if (!llvm::isa<ReduceScatterOp, AllReduceOp>(*sum)) return;
  MatmulOp product = asMakerOf(sum.getIn(), firstInTheWay(sum, neighboursOf(sum, Way::Up)));
  if (!product || coverOf(sum)) return;
  for (mlir::Operation* op : neighboursOf(product, Way::Up)) {
    auto other = llvm::dyn_cast<MatmulOp>(op);
    if (!other) continue;
    const BufferOp upstream = bufferOf(product.getA());
    const bool isSibling = other.getTransposeA() && (bufferOf(other.getA()) == upstream ||
                                                     bufferOf(other.getB()) == upstream);
    const std::optional<Ops> needed = isSibling ? neededToMoveUp(product, op) : std::nullopt;
    if (!needed) return;
    for (mlir::Operation* gather : *needed) gather->moveBefore(op);
    product->moveBefore(op);
    if (const std::optional<Ops> more = neededToMoveUp(sum, op); more && more->empty())
      sum->moveBefore(op);
    return;
  }
}

int64_t mostSharesOf(const Size& items) {
  int64_t most = items.factor;
  for (const Symbol& symbol : items.symbols) most = std::max(most, leastOf(symbol));
  return most;
}

std::vector<Share> sharesOf(const Size& items, int64_t count) {
  Size cut = items.factor;
  int64_t least = items.factor;
  for (const Symbol& symbol : items.symbols) {
    if (least >= count) break;
    cut = Size(symbol);
    least = leastOf(symbol);
  }
  const Size others = *quotientOf(items, cut);
  std::vector<Share> shares;
  shares.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    const Range range = sliceOf(least, count, index);
    shares.push_back({others * range.begin, others * range.size()});
  }
  if (cut.isConstant()) return shares;
  // The last share is what is left of each rank's slice: its slice of a shorter dimension.
  Dim rest = cut.symbols.front().dim;
  rest.size -= sliceOf(least, count, count - 1).begin * rest.parts;
  shares.back().count = others * rest.extent();
  return shares;
}

std::optional<Cut> cutOf(Transfer transfer) {
  const auto cut = transfer->getAttrOfType<CutAttr>("cut");
  return cut ? std::optional(cut.getValue()) : std::nullopt;
}

}  // namespace partita::backend::step
