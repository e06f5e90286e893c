#include "compiler/import/adapters/low_rank.h"

#include <array>

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::adapters {
namespace {

using ir::Factors;
using ir::Function;
using ir::Term;

constexpr int kRank = ir::kMaxFactors;

// A and B. Their factors are kRank and the dimensions of the weight, or of a view of it.
using Sides = std::array<Term, 2>;

// B of one projection, as [experts, out, rank] with zeros in the rows of the others.
mlir::Value withOtherParts(Inserter& builder, const Layer& layer, const LowRank& lowRank) {
  ir::ParameterOp b = lowRank.b;
  const int64_t parts = layer.out / ir::shapeOf(b)[1];
  if (parts == 1) return b;
  std::vector<double> isOwn(parts);
  isOwn[*lowRank.update.part] = 1;
  const Term mask{builder.constant(ir::Tensor::ofReals(DType::F32, {parts}, isOwn)), {1}};
  const Term spread = builder.create<ir::ElementwiseOp>(
      {{b, {0, 2, 3}}, mask},
      {.result = ir::firstFactors(4), .attributes = {builder.attribute(Function::Mul)}});
  return builder.reshape(spread.value, {layer.experts, layer.out, lowRank.rank});
}

// Over the dimensions of Layer::shape().
Sides sidesOf(Inserter& builder, const Layer& layer, const LowRank& lowRank) {
  ir::ParameterOp a = lowRank.a, b = lowRank.b;
  const int rows = layer.kind == Layer::Kind::Experts ? 1 : 0;
  const int in = layer.isTransposed ? rows : rows + 1, out = layer.isTransposed ? rows + 1 : rows;
  if (layer.kind != Layer::Kind::Experts) return {Term{a, {kRank, in}}, Term{b, {out, kRank}}};
  const Term first{builder.reshape(a, {layer.experts, lowRank.rank, layer.in}), {0, kRank, in}};
  if (lowRank.update.part) {
    return {first, Term{withOtherParts(builder, layer, lowRank), {0, out, kRank}}};
  }
  return {first,
          Term{builder.reshape(b, {layer.out, lowRank.rank, layer.experts}), {out, kRank, 0}}};
}

// A side as it lies in a view of the shape `to`, whose dimensions come from `sources`.
Term seenThrough(Inserter& builder, const Term& side, const Factors& sources, const Shape& to,
                 ir::SliceOp slice) {
  mlir::Value value = side.value;
  Factors factors;
  Shape shape;
  for (auto [dim, factor, size] : llvm::enumerate(side.factors, ir::shapeOf(side.value))) {
    if (factor == kRank) {
      factors.push_back(kRank);
      shape.push_back(size);
    }
    for (auto [viewed, source] : llvm::enumerate(sources)) {
      if (source != factor) continue;
      factors.push_back(static_cast<int>(viewed));
      shape.push_back(to[viewed]);
      if (slice && size != to[viewed]) {
        value =
            builder.slice(value, static_cast<int64_t>(dim), static_cast<int64_t>(slice.getStart()),
                          to[viewed], static_cast<int64_t>(slice.getStep()));
      }
    }
  }
  return {builder.reshape(value, shape), factors};
}

// Over the factors of the reader's op.
Sides sidesFor(Inserter& builder, const Layer& layer, const LowRank& lowRank,
               const Reader& reader) {
  Sides sides = sidesOf(builder, layer, lowRank);
  ir::ParameterOp weight = layer.holder->parameter;
  const Shape stored = ir::shapeOf(weight);
  const Factors own =
      ir::factorMapOf(reader.operand->getOwner()).operands[reader.operand->getOperandNumber()];
  for (Term& side : sides) {
    side = seenThrough(builder, side, *dimensionsSplitFrom(layer.shape(), stored), stored, nullptr);
    for (mlir::Operation* view : reader.views) {
      side = seenThrough(builder, side, *sourceDimensionsOf(view), ir::shapeOf(view->getResult(0)),
                         llvm::dyn_cast<ir::SliceOp>(view));
    }
    for (int& factor : side.factors) factor = factor == kRank ? kRank : own[factor];
  }
  return sides;
}

// The reader's kind of product, with another input and weight.
Term productLike(Inserter& builder, mlir::Operation* op, const Term& x, const Term& weight,
                 const Factors& result) {
  ir::TermBuilder::OpSpec spec{.type = ir::dtypeOf(op->getResult(0)), .result = result};
  if (!llvm::isa<ir::GroupedDotOp>(op)) return builder.create<ir::DotOp>({x, weight}, spec);
  spec.axes = ir::axesOf(op);
  return builder.create<ir::GroupedDotOp>({x, weight, ir::termsOf(op).back()}, spec);
}

Term lookupLike(Inserter& builder, ir::GatherOp op, const Term& indices, const Term& table,
                const Factors& result) {
  const Term found = builder.create<ir::GatherOp>({table, indices}, {.result = result});
  auto own = found.value.getDefiningOp<ir::GatherOp>();
  own.setWrap(op.getWrap());
  own.setPadding(op.getPadding());
  return found;
}

void addToReader(Inserter& builder, const Layer& layer, const LowRank& lowRank,
                 const Reader& reader) {
  mlir::Operation* op = reader.operand->getOwner();
  const unsigned place = reader.operand->getOperandNumber();
  const ir::FactorMap map = ir::factorMapOf(op);
  const Factors experts = layer.kind == Layer::Kind::Experts ? ir::axesOf(op) : Factors();
  const Factors summed = ir::without(map.operands[place], ir::joined(map.result, experts));
  auto [first, second] = sidesFor(builder, layer, lowRank, reader);
  if (ir::common(first.factors, summed).empty()) std::swap(first, second);

  Term x = ir::termsOf(op)[1 - place];
  const Factors thinFactors = ir::common(ir::joined(ir::joined(experts, x.factors), first.factors),
                                         ir::joined(map.result, second.factors));
  Term thin;
  if (auto lookup = llvm::dyn_cast<ir::GatherOp>(op)) {
    thin = lookupLike(builder, lookup, x, first, thinFactors);
  } else {
    x.value = builder.dropout(x.value, lowRank.dropout);
    thin = productLike(builder, op, x, first, thinFactors);
  }
  ir::Builder::name(thin.value, lowRank.name + ".lora_A");
  // The thin result is the cheapest to scale, and leaves the sum to a product's epilogue.
  if (lowRank.update.scale != 1) {
    thin.value =
        builder.elementwise(Function::Mul, {thin.value, builder.scalar(lowRank.update.scale)});
  }
  const Term change = productLike(builder, op, thin, second, map.result);
  ir::Builder::name(change.value, lowRank.name + ".lora_B");

  mlir::Value result = op->getResult(0);
  const mlir::Value sum = builder.elementwise(Function::Add, {result, change.value});
  result.replaceAllUsesExcept(sum, sum.getDefiningOp());
  if (op->hasAttr(ir::kDetachedAttr)) ir::detach(sum.getDefiningOp());
}

}  // namespace

void addLowRank(Inserter& builder, const Layer& layer, const LowRank& lowRank) {
  for (auto [index, reader] : llvm::enumerate(layer.readers)) {
    builder.goAfter(reader.operand->getOwner());
    // The scope picks dropout's random stream, and each call of a module draws anew.
    builder.setScope(lowRank.name + (index == 0 ? ".lora" : concat(".lora_", index)));
    addToReader(builder, layer, lowRank, reader);
  }
}

}  // namespace partita::adapters
