#include "passes/plan/pricing/parts_beside.h"

#include <numeric>

#include "backend/graph/expert_work.h"
#include "backend/graph/padding.h"
#include "ir/dialect/fp8.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"
#include "passes/plan/pricing/parts.h"

namespace partita::passes {
namespace {

// A dot that the back end makes one product of, with an activation's rows as its own.
struct RowProduct {
  int operand = 0;
  ir::Factors rows;
  int64_t columns = 1, depth = 1;
  bool trainsWeight = false;
};

int64_t sizeOf(const ir::FactorRule& rule, const ir::Factors& factors) {
  return elementCount(ir::pick(rule.sizes, factors));
}

std::optional<RowProduct> rowProductOf(const GraphFacts& graph, const OpFacts& op) {
  const ir::FactorRule& rule = op.rule;
  if (op.kernel.kind != ir::KernelKind::Product || rule.result.empty()) return std::nullopt;
  if (!isFloat(ir::dtypeOf(op.op->getResult(0)))) return std::nullopt;
  const int own = ir::has(rule.operands[1], rule.result.back()) ? 0 : 1;
  const ir::Factors both = ir::common(rule.operands[0], rule.operands[1]);
  if (op.operands[own] == kMadeInPlace || !graph.values[op.operands[own]].dependsOnInputs ||
      both.empty() || sizeOf(rule, ir::common(both, rule.result)) > 1) {
    return std::nullopt;
  }
  return RowProduct{own, ir::common(rule.operands[own], rule.result),
                    sizeOf(rule, ir::without(rule.result, rule.operands[own])), sizeOf(rule, both),
                    op.gradient.gives(1 - own)};
}

uint64_t bitsOf(const ir::Factors& dims, const ir::Factors& rows) {
  uint64_t bits = 0;
  for (auto [dim, factor] : llvm::enumerate(dims))
    bits |= ir::has(rows, factor) ? uint64_t{1} << dim : 0;
  return bits;
}

// A grouped dot, beside one of its tensors that has only the tokens. `other` is the one across.
Neighbour groupedBeside(const OpFacts& op, const ir::Factors& own, const ir::Factors& other) {
  return {.rowDims = bitsOf(own, op.pairs->tokens),
          .width = sizeOf(op.rule, ir::without(other, op.pairs->all())),
          .isHalf = op.kernel.isHalf,
          .experts = sizeOf(op.rule, op.pairs->experts),
          .slots = op.pairs->slots,
          .isFp8 = ir::isFp8Product(op.op)};
}

// The moves between a value and the experts that read it or make it.
class Exchanges {
 public:
  Exchanges(const GraphFacts& graph, const StepCharges& step, bool overlaps)
      : graph_(graph), step_(step), overlaps_(overlaps) {}

  std::optional<Beside> of(const ValueFacts& value, const Charge& move) const {
    if (value.routed) return std::nullopt;
    if (move.place.isOfOp() && graph_.ops[move.place.index].isGroupedDot()) {
      if (move.place.index == value.producer) return ofResult(value, move);
      if (move.place.operand == ir::GroupedDotOp::kLhs) return ofTokens(move);
    }
    const bool isUpstream =
        move.other->kind == Place::Kind::Result && graph_.ops[move.other->index].isGroupedDot();
    return isUpstream ? std::optional(ofResult(value, move)) : std::nullopt;
  }

 private:
  Beside ofTokens(const Charge& move) const {
    const OpFacts& op = graph_.ops[move.place.index];
    Neighbour product = groupedBeside(op, op.rule.operands[0], op.rule.result);
    const bool trains = op.gradient.gives(ir::GroupedDotOp::kRhs) && !step_.putsOffWeights;
    if (move.place.kind == Place::Kind::Part) {
      product.isCovered = overlaps_ && trains;
      return {.maker = product};
    }
    if (move.phase == Phase::Backward) {
      const bool isForProduct =
          step_.isRecomputed[move.place.index] && move.account != Account::Split;
      // The weights' gradient is a second reader, or else the only one.
      product.mayBeCut = isForProduct && !trains;
      product.isCovered = overlaps_ && !isForProduct;
    }
    return {.reader = product};
  }

  Beside ofResult(const ValueFacts& value, const Charge& move) const {
    const OpFacts& op = graph_.ops[value.producer];
    Neighbour product = groupedBeside(op, op.rule.result, op.rule.operands[0]);
    if (overlaps_) product.coverWidth = widthBeforeReader(value);
    if (move.place.kind == Place::Kind::Made) return {.maker = product};
    product.mayBeCut = false;
    product.isCovered =
        overlaps_ && (move.account == Account::Split || step_.isRecomputed[value.producer]);
    return {.reader = product};
  }

  // Of the products that lie between a result and its first reader, as shared experts do.
  int64_t widthBeforeReader(const ValueFacts& value) const {
    const int end = value.uses.empty() ? 0 : value.uses.front().op;
    int64_t weights = 0;
    for (int op = value.producer + 1; op < end; ++op) {
      if (const std::optional<RowProduct> product = rowProductOf(graph_, graph_.ops[op]))
        weights += product->columns * product->depth;
    }
    const OpFacts& op = graph_.ops[value.producer];
    return weights / sizeOf(op.rule, ir::without(op.rule.result, op.pairs->tokens));
  }

  const GraphFacts& graph_;
  const StepCharges& step_;
  bool overlaps_;
};

// A value's products: the one that makes it, and those that read it, joined into one.
class Products {
 public:
  Products(const GraphFacts& graph, const ValueFacts& value) {
    if (value.producer >= 0) {
      const OpFacts& op = graph.ops[value.producer];
      if (const std::optional<RowProduct> product = rowProductOf(graph, op)) {
        maker_ = {bitsOf(op.rule.result, product->rows), product->depth, op.kernel.isHalf,
                  product->trainsWeight};
        maker_.isFp8 = ir::isFp8Product(op.op);
        makerPassesGradient_ = op.gradient.gives(product->operand);
      }
    }
    for (const Use& use : value.uses) {
      const OpFacts& op = graph.ops[use.op];
      const std::optional<RowProduct> product = rowProductOf(graph, op);
      if (!product || product->operand != use.operand) continue;
      readers_ = {bitsOf(op.rule.operands[use.operand], product->rows),
                  readers_.width + product->columns, op.kernel.isHalf,
                  readers_.needsWhole || product->trainsWeight};
      readers_.isFp8 = ir::isFp8Product(op.op);
      readingOps_.push_back(use.op);
    }
  }

  bool exist() const { return maker_.width > 0 || readers_.width > 0; }

  Beside of(const Charge& move, const StepCharges& step, bool overlaps) const {
    const bool isOfReader = llvm::is_contained(readingOps_, move.place.index);
    Beside beside;
    if (move.place.kind == Place::Kind::Made) {
      beside = {maker_, readers_};
    } else if (move.place.kind == Place::Kind::Part) {
      // Gradients go the other way, and the weight's is made beside the sum of the operand's.
      beside = {isOfReader ? readers_ : Neighbour(), makerPassesGradient_ ? maker_ : Neighbour()};
      beside.maker.isCovered = overlaps && beside.maker.needsWhole && !step.putsOffWeights;
    } else if (move.place.kind == Place::Kind::Read && isOfReader) {
      beside.reader = readers_;
      beside.reader.needsWhole &= move.isRepeat;
    } else if (move.account == Account::Split) {
      beside.reader = move.place.kind == Place::Kind::Result ? maker_ : readers_;
    }
    // A weights' task gathers for itself.
    if (step.putsOffWeights && move.phase == Phase::Backward) beside.reader.needsWhole = false;
    beside.maker.needsWhole = false;
    // What only the weight's gradient reads sets off a product ahead.
    const bool isGatheredAgain =
        move.kind == Charge::Kind::Fetch && move.phase == Phase::Backward && !move.isRepeat;
    if (isGatheredAgain || move.account == Account::Split) {
      beside.reader.isCovered = overlaps;
      beside.reader.mayBeCut = beside.reader.needsWhole = false;
    }
    return beside;
  }

 private:
  Neighbour maker_, readers_;
  bool makerPassesGradient_ = false;
  llvm::SmallVector<int> readingOps_;
};

// The devices that a product is taken to share its weight among.
int64_t sharersOf(const RouteStep& route, const Mesh& mesh) {
  return route.step.kind == ReshardKind::AllGather
             ? mesh.deviceCount() / mesh.size(route.to.usedAxes())
             : mesh.size(route.from.partial);
}

backend::ProductPair pairOf(const Neighbour& neighbour, const Shape& shape, const RouteStep& route,
                            const StepCost& cost, const Mesh& mesh) {
  const bool isGather = route.step.kind == ReshardKind::AllGather;
  const Layout& whole = isGather ? route.to : route.from;  // As the product has it.
  const int cutDim = isGather ? route.step.fromDim : route.step.toDim;
  const bool cutsRows = cutDim >= 0 && (neighbour.rowDims >> cutDim & 1) != 0;
  backend::ProductPair pair{.kind = route.step.kind,
                            .group = route.step.group,
                            .members = mesh.size(route.step.group),
                            .bytes = std::max(cost.fromBytes, cost.toBytes),
                            .pieceRows = cutsRows ? 1 : 0,
                            .isStaged = cost.stagingBytes > 0,
                            .needsWhole = neighbour.needsWhole};
  int64_t rows = 1, own = 1;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const int64_t slices = mesh.size(whole.dims[dim]), local = ceilDiv(shape[dim], slices);
    const bool isRow = (neighbour.rowDims >> dim & 1) != 0;
    (isRow ? rows : own) *= local;
    if (!isRow) continue;
    if (cutsRows && dim == cutDim) {
      pair.pieceRows *= ceilDiv(local, pair.members);
      pair.isEven = shape[dim] % (slices * pair.members) == 0;
    } else {
      (cutsRows && dim > cutDim ? pair.pieceRows : pair.slabs) *= local;
    }
  }
  const int64_t other = ceilDiv(neighbour.width, sharersOf(route, mesh));
  const auto bytesOf = [&](int64_t down, int64_t across) {
    return static_cast<double>(down) * static_cast<double>(across) *
           static_cast<double>(byteWidth(neighbour.isHalf ? DType::F16 : DType::F32));
  };
  const int64_t n = isGather ? other : own, k = isGather ? own : other;
  pair.product = {.kind = backend::Work::Kind::Product,
                  .readBytes = (bytesOf(rows, k) + bytesOf(k, n)) / (neighbour.isFp8 ? 2 : 1),
                  .writtenBytes = bytesOf(rows, n),
                  .batch = 1,
                  .m = rows,
                  .n = n,
                  .k = k,
                  .isHalf = neighbour.isHalf,
                  .alignment = std::gcd(n, k),
                  .isFp8 = neighbour.isFp8};
  if (neighbour.isCovered) pair.cover = pair.product;
  // A product whose sum is split goes with that collective.
  const bool hasSum = isGather && llvm::any_of(llvm::seq<size_t>(shape.size()), [&](size_t dim) {
                        return (neighbour.rowDims >> dim & 1) == 0 && !whole.dims[dim].empty();
                      });
  if (!neighbour.mayBeCut || hasSum) {
    pair.slabs = 1;
    pair.pieceRows = 0;
  }
  return pair;
}

// `pair` is as for a dot. Of the `sharers` of its weight, as many as can be split the experts.
double exposedExchangeSeconds(backend::ProductPair pair, const Neighbour& neighbour,
                              int64_t sharers, std::optional<int64_t> pinnedParts,
                              const StepCost& cost, const CostModel& model) {
  const bool isGather = pair.kind == ReshardKind::AllGather;
  const backend::Work dot = pair.product;
  const int64_t own = isGather ? dot.k : dot.n;
  const int64_t ways = std::min(sharers, neighbour.experts);
  const int64_t other = ceilDiv(neighbour.width * ways, sharers);
  const Routing routing{dot.m, neighbour.slots, ceilDiv(neighbour.experts, ways)};
  const DType type = dot.isHalf ? DType::F16 : DType::F32;
  pair.product = backend::groupedWork({routing.assumedRows(neighbour.experts), routing.experts,
                                       isGather ? other : own, isGather ? own : other,
                                       dot.isFp8 ? DType::F8E4M3 : type, type});
  pair.slabs = neighbour.mayBeCut ? std::max<int64_t>(own / backend::kAlignedElements, 1) : 1;
  pair.pieceRows = 0;
  pair.isEven = true;
  // The back end counts the parts before it knows of staging or of any cover.
  const bool isStaged = std::exchange(pair.isStaged, false);
  pair.cover.reset();
  const int64_t count = chooseParts(pair, pinnedParts, model).count;
  pair.isStaged = isStaged;
  if (neighbour.isCovered) {
    pair.cover = pair.product;
  } else if (neighbour.coverWidth > 0) {
    pair.cover = {.kind = backend::Work::Kind::Product,
                  .batch = 1,
                  .m = ceilDiv(dot.m, sharers),
                  .n = neighbour.coverWidth,
                  .k = own,
                  .isHalf = dot.isHalf};
  }
  return count == 1 && !pair.cover ? cost.seconds : chooseParts(pair, count, model).addedSeconds;
}

}  // namespace

void Beside::describe(Shape& key) const {
  for (const auto& [rowDims, width, isHalf, needsWhole, isCovered, mayBeCut, experts, slots,
                    coverWidth, isFp8] : {maker, reader}) {
    key.insert(key.end(), {static_cast<int64_t>(rowDims), width, isHalf, needsWhole, isCovered,
                           mayBeCut, experts, slots, coverWidth, isFp8});
  }
  key.push_back(pinnedParts.value_or(0));
}

void findNeighbours(const GraphFacts& graph, bool overlaps, std::optional<int64_t> pinnedParts,
                    StepCharges& step) {
  if ((!overlaps && pinnedParts.value_or(1) == 1) || graph.ops.empty()) return;
  // Its rows change from step to step, so the back end leaves them whole.
  if (ir::generationOf(graph.ops.front().op->getParentOfType<mlir::ModuleOp>())) return;
  for (auto [value, charges] : llvm::zip(graph.values, step.charges)) {
    if (!value.dependsOnInputs) continue;
    const Products products(graph, value);
    if (!products.exist() && graph.expertLayers.empty()) continue;
    for (Charge& charge : charges) {
      if (!charge.isMove()) continue;
      Beside beside = Exchanges(graph, step, overlaps)
                          .of(value, charge)
                          .value_or(products.of(charge, step, overlaps));
      beside.pinnedParts = pinnedParts;
      if (beside.maker.width > 0 || beside.reader.width > 0)
        charge.beside = std::make_shared<const Beside>(beside);
    }
  }
}

double exposedSecondsOf(const Beside& beside, const Shape& shape, const RouteStep& route,
                        const StepCost& cost, const CostModel& model) {
  const Neighbour& neighbour =
      route.step.kind == ReshardKind::AllGather ? beside.reader : beside.maker;
  const backend::ProductPair pair = pairOf(neighbour, shape, route, cost, model.mesh());
  if (pair.bytes > 0 && neighbour.experts > 0) {
    return exposedExchangeSeconds(pair, neighbour, sharersOf(route, model.mesh()),
                                  beside.pinnedParts, cost, model);
  }
  // With one term on each rank, it is no library call.
  if (pair.bytes == 0 || pair.product.k == 1) return cost.seconds;
  const PartsChoice choice = chooseParts(pair, beside.pinnedParts, model);
  return choice.count == 1 && !pair.cover ? cost.seconds : choice.addedSeconds;
}

}  // namespace partita::passes
