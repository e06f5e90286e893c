// An element is dropped by a hash of the step's key, the op's stream and the element's index in the
// whole step. So the mask is the same in any layout and for any number of microbatches. For
// attention that hash is the seed of a row, from which its kernels draw the rest.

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

// Ascending.
ir::Factors drawnFactors(mlir::Operation* op, size_t count) {
  if (llvm::isa<ir::AttentionOp>(op)) return ir::sorted(ir::factorsOf(op).rows());
  return ir::without(ir::firstFactors(count), ir::axesOf(op));
}

// The step's random numbers, built with the strategy of the op that they are for.
struct Draws {
  const DropoutOrders& orders;
  mlir::Value microbatch;
  ir::Term key, drops;

  // From 0 to below 2^31.
  ir::Term of(mlir::Operation* op, ir::TermBuilder& builder) const {
    const ir::FactorRule rule = ir::plainRule(op);
    const DropoutOrder& order = orders.at(streamOf(op));
    ir::Term index = builder.positions(order.factors, rule.sizes);
    if (microbatch && order.hasRows) {
      const ir::Term count = builder.integer(rule.sizeOf(order.factors));
      const ir::Term first = builder.apply(Function::Mul, {{microbatch, {}}, count});
      index = builder.apply(Function::Add, {index, first});
    }
    const ir::Term stream = builder.apply(Function::Xor, {key, builder.integer(streamOf(op))});
    return builder.apply(Function::Hash, {stream, index});
  }

  // Negative in a step that evaluates.
  ir::Term asSeeds(ir::TermBuilder& builder, const ir::Term& drawn) const {
    return builder.cast(builder.apply(Function::Select, {drops, drawn, builder.integer(-1)}),
                        DType::I32);
  }
};

// The gradient works its seeds out again, so none is saved.
void seedAttention(mlir::ModuleOp graph, const Draws& draws) {
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    if (!llvm::isa<ir::AttentionOp, ir::AttentionGradientOp>(op)) continue;
    const ir::AttentionTraits traits = ir::traitsOf(&op);
    if (traits.dropout == 0 || traits.seeds) continue;
    ir::TermBuilder builder(&op);
    ir::addSeeds(&op, draws.asSeeds(builder, draws.of(&op, builder)));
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
    const ir::Factors drawn = drawnFactors(&op, ofFactors.size());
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
    const ir::Term drawn = draws.of(op, builder);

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
      const ir::Term threshold = builder.integer(std::llround(std::ldexp(rate, 31)));
      const ir::Term isDropped =
          builder.apply(Function::And, {builder.apply(Function::Less, {drawn, threshold}), drops});
      const ir::Real kept = x * x.constant(1 / (1 - rate)).where(drops, x.constant(1));
      return select(isDropped, builder.real(0), kept);
    };
    const auto droppedByRows = [&] {
      const ir::Term keys = builder.positions(ir::axesOf(op), rule.sizes);
      const ir::Term factors =
          ir::dropoutFactors(builder, draws.asSeeds(builder, drawn), keys, rate);
      return builder.create<ir::ElementwiseOp>({ir::Term(x), factors},
                                               {.type = ir::dtypeOf(op),
                                                .result = rule.result,
                                                .attributes = {builder.attribute(Function::Mul)}});
    };
    const ir::Term result = op.getJitter() ? jittered()
                            : op.getAxes() ? droppedByRows()
                                           : dropped();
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
