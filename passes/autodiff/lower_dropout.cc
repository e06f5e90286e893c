// An element is dropped by a hash of the step's key, the op's stream and the element's index in the
// whole step. So the mask is the same in any layout and for any number of microbatches. Attention's
// kernels draw that same mask from a seed for each row.

#include "base/program/dropout.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/draws.h"
#include "ir/dialect/types.h"
#include "ir/ops/attention_factors.h"
#include "ir/ops/row_dropout.h"
#include "passes/autodiff/row_sums.h"
#include "passes/autodiff/steps.h"
#include "passes/patterns.h"

namespace partita::passes::train {

using ir::Function;

namespace {

// A microbatch of one row keeps a dimension of size 1, which tells what has rows from what has
// none.
std::vector<int> rowClasses(mlir::ModuleOp graph, const ir::DimensionClasses& classes) {
  if (!classes.batch().empty()) return classes.batch();
  std::vector<int> leading;
  for (ir::InputOp input : ir::bodyOf(graph).getOps<ir::InputOp>()) {
    const Shape shape = ir::shapeOf(input);
    const std::optional<RowPlace> place = rowPlaceOf(input);
    if (!place || place->dim >= shape.size() || shape[place->dim] != 1) continue;
    leading = ir::joined(leading, {classes.ofValue(input)[place->dim]});
  }
  return leading;
}

int64_t streamOf(mlir::Operation* op) {
  return op->getAttrOfType<mlir::IntegerAttr>("stream").getInt();
}

// The step's random numbers, built with the strategy of the op that they are for.
struct Draws {
  const DropoutOrders& orders;
  mlir::Value microbatch;
  ir::Term key, drops;

  ir::Term keyOf(mlir::Operation* op, ir::TermBuilder& builder) const {
    return builder.apply(Function::Xor, {key, builder.integer(streamOf(op))});
  }

  // In the whole step: of each element, or for attention of each row.
  ir::Term indexOf(mlir::Operation* op, ir::TermBuilder& builder) const {
    const ir::FactorRule rule = ir::plainRule(op);
    const DropoutOrder& order = orders.at(streamOf(op));
    ir::Term index = builder.positions(order.factors, rule.sizes);
    if (!microbatch || !order.hasRows) return index;
    const ir::Term count = builder.integer(rule.sizeOf(order.factors));
    const ir::Term first = builder.apply(Function::Mul, {{microbatch, {}}, count});
    return builder.apply(Function::Add, {index, first});
  }

  ir::Term seedsOf(mlir::Operation* attention, ir::TermBuilder& builder) const {
    const int64_t keys = ir::plainRule(attention).sizeOf(ir::factorsOf(attention).keys);
    const auto step =
        static_cast<int64_t>(static_cast<uint64_t>(keys) * static_cast<uint64_t>(kHashStep));
    const ir::Term offsets =
        builder.apply(Function::Mul, {indexOf(attention, builder), builder.integer(step)});
    const ir::Term seeds = builder.apply(Function::Add, {keyOf(attention, builder), offsets});
    return builder.apply(Function::Select, {drops, seeds, builder.integer(kIdleSeed)});
  }
};

// The gradient works its seeds out again, so none is saved.
void seedAttention(mlir::ModuleOp graph, const Draws& draws) {
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!llvm::isa<ir::AttentionOp, ir::AttentionGradientOp>(op)) continue;
    const ir::AttentionTraits traits = ir::traitsOf(&op);
    if (traits.dropout == 0 || traits.seeds) continue;
    ir::TermBuilder builder(&op);
    ir::addSeeds(&op, draws.seedsOf(&op, builder));
  }
}

}  // namespace

DropoutOrders findDropoutOrders(mlir::ModuleOp graph) {
  DropoutOrders orders;
  const ir::DimensionClasses classes(graph);
  const std::vector<int> batch = rowClasses(graph, classes);
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!ir::drawsRandomNumbers(&op) || op.hasAttr("seeded")) continue;
    // Two ops of one stream, from one scope, would drop the same elements.
    int64_t stream = streamOf(&op);
    while (orders.contains(stream)) ++stream;
    op.setAttr("stream", mlir::Builder(&op).getI64IntegerAttr(stream));
    const std::vector<int> ofFactors = classes.ofFactors(&op);
    const ir::Factors drawn = llvm::isa<ir::AttentionOp>(op) ? ir::factorsOf(&op).drawnRows()
                                                             : ir::firstFactors(ofFactors.size());
    ir::Factors rows;
    for (int dimensionClass : batch) {
      const auto isOfClass = [&](int factor) { return ofFactors[factor] == dimensionClass; };
      if (const auto row = llvm::find_if(drawn, isOfClass); row != drawn.end())
        rows.push_back(*row);
    }
    orders[stream] = {ir::joined(rows, drawn), !rows.empty()};
  }
  return orders;
}

void lowerDropout(mlir::ModuleOp graph, const DropoutOrders& orders, mlir::Value microbatch,
                  std::vector<Gradient>& gradients) {
  if (orders.empty()) return;
  StepBuilder sources(graph, "dropout");
  const ir::Term key = sources.scalarInput(training::kRandomKey, DType::I64);
  const ir::Term drops = sources.scalarInput(training::kDrops, DType::Bool);
  const Draws draws{orders, microbatch, key, drops};
  seedAttention(graph, draws);
  applyTo<ir::DropoutOp>(graph, [&](ir::DropoutOp op, mlir::PatternRewriter& rewriter) {
    const ir::FactorRule rule = ir::plainRule(op);
    ir::TermBuilder builder(op.getOperation());
    const ir::Term index = draws.indexOf(op, builder);
    const ir::Term drawn = builder.apply(Function::Hash, {draws.keyOf(op, builder), index});

    const double rate = op.getRate().convertToDouble();
    const ir::Real x(builder, ir::termsOf(op)[0]);
    const auto select = [&](const ir::Term& condition, const ir::Term& a, const ir::Term& b) {
      return builder.create<ir::ElementwiseOp>(
          {condition, a, b}, {.type = ir::dtypeOf(op),
                              .result = rule.result,
                              .attributes = {builder.attribute(Function::Select)}});
    };
    const auto jittered = [&] {
      const ir::Real factor = ir::Real(builder, drawn) * std::ldexp(rate, -30) + (1 - rate);
      const bool isAlways = op->hasAttr(ir::kAlwaysDrawsAttr);
      return select(drops, x * factor, isAlways ? x * factor : x);
    };
    const auto dropped = [&] {
      const ir::Term threshold = builder.integer(dropoutThreshold(rate));
      const ir::Term isDropped =
          builder.apply(Function::And, {builder.apply(Function::Less, {drawn, threshold}), drops});
      const ir::Real kept = x * x.constant(1 / (1 - rate)).where(drops, x.constant(1));
      return select(isDropped, builder.real(0), kept);
    };
    const ir::Term result = op.getJitter() ? jittered() : dropped();
    if (const auto held = ir::heldLayoutOf(op))
      ir::setHeldLayout(result.value.getDefiningOp(), *held);
    // No op reads a gradient yet, so replacing the uses would miss these.
    for (Gradient& gradient : gradients) {
      std::ranges::replace(gradient.parts, mlir::Value(op->getResult(0)), result.value);
    }
    rewriter.replaceOp(op, result.value);
    return mlir::success();
  });
}

}  // namespace partita::passes::train
