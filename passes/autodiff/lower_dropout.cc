// An element is dropped by a hash of the step's key, the op's stream and the element's index in the
// whole step. So the mask is the same in any layout and for any number of microbatches.

#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/draws.h"
#include "ir/dialect/types.h"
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

}  // namespace

DropoutOrders findDropoutOrders(mlir::ModuleOp graph) {
  DropoutOrders orders;
  const ir::DimensionClasses classes(graph);
  const std::vector<int> batch = rowClasses(graph, classes);
  for (ir::DropoutOp op : ir::bodyOf(graph).getOps<ir::DropoutOp>()) {
    // Two ops of one stream, from one scope, would drop the same elements.
    while (orders.contains(op.getStream())) op.setStream(op.getStream() + 1);
    const std::vector<int> ofFactors = classes.ofFactors(op);
    ir::Factors rows;
    for (int dimensionClass : ir::common(batch, ofFactors)) {
      rows.push_back(llvm::find(ofFactors, dimensionClass) - ofFactors.begin());
    }
    orders[op.getStream()] = {ir::joined(rows, ir::firstFactors(ofFactors.size())), !rows.empty()};
  }
  return orders;
}

void lowerDropout(mlir::ModuleOp graph, const DropoutOrders& orders, mlir::Value microbatch,
                  std::vector<Gradient>& gradients) {
  if (orders.empty()) return;
  StepBuilder sources(graph, "dropout");
  const ir::Term key = sources.scalarInput(training::kRandomKey, DType::I64);
  const ir::Term drops = sources.scalarInput(training::kDrops, DType::Bool);
  applyTo<ir::DropoutOp>(graph, [&](ir::DropoutOp op, mlir::PatternRewriter& rewriter) {
    const ir::FactorRule rule = ir::plainRule(op);
    const DropoutOrder& order = orders.at(op.getStream());
    ir::TermBuilder builder(op.getOperation());
    ir::Term index = builder.positions(order.factors, rule.sizes);
    if (microbatch && order.hasRows) {
      const ir::Term count = builder.integer(rule.sizeOf(order.factors));
      const ir::Term first = builder.apply(Function::Mul, {{microbatch, {}}, count});
      index = builder.apply(Function::Add, {index, first});
    }
    const ir::Term stream = builder.apply(Function::Xor, {key, builder.integer(op.getStream())});
    const ir::Term drawn = builder.apply(Function::Hash, {stream, index});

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
