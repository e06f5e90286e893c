#include "passes/plan/facts/trial_experts.h"

#include "backend/graph/row_reader.h"
#include "passes/plan/facts/trial_products.h"

namespace partita::passes {
namespace {

using ir::Factors;

// The op's tensors as the trial step has them.
class Rows {
 public:
  explicit Rows(const OpFacts& op)
      : op_(op), pairs_(*op.pairs), routing_(pairs_.routingAt(op.rule.sizes)) {}

  Factors widthOf(const Factors& tensor) const { return ir::without(tensor, pairs_.all()); }
  double elementsFor(const Factors& tensor) const {
    return static_cast<double>(routing_.mostRows()) * elementsOf(op_, widthOf(tensor));
  }

  // The tensor that is dispatched or combined, if these bytes are its rows in some float.
  std::optional<Factors> arrayWith(double bytes) const {
    for (const Factors& tensor : {op_.rule.operands[0], op_.rule.result}) {
      const double each = bytes / elementsFor(tensor);
      const bool isMoved = !op_.isGroupedDot() || !pairs_.areIn(tensor);
      if (isMoved && (each == 2 || each == 4)) return tensor;
    }
    return std::nullopt;
  }

  Scaled ofRows(double amount, const Factors& array) const {
    Scaled some{1, {ir::joined(array, pairs_.all())}, true};
    some.perElement = amount / some.at(op_.rule.sizes, rowShareOf(op_));
    return some;
  }

  Scaled of(double amount, const Factors& tensor) const {
    return {amount / elementsOf(op_, tensor), {tensor}};
  }

 private:
  const OpFacts& op_;
  const PairFacts& pairs_;
  Routing routing_;
};

GroupedShape shapeOf(const OpFacts& op, const Rows& rows, const backend::Work& work,
                     bool isGradient) {
  GroupedShape shape{rows.widthOf(op.rule.result), rows.widthOf(op.rule.operands[0]),
                     work.givesWeights};
  if (isGradient) std::swap(shape.columns, shape.depth);
  const double results =
      work.givesWeights ? elementsOf(op, op.rule.operands[1]) : rows.elementsFor(shape.columns);
  shape.isWide = work.writtenBytes > 2 * results;
  return shape;
}

bool isTable(const backend::LaunchResult& buffer) {
  return buffer.name.ends_with(backend::kTableSuffix);
}

}  // namespace

double rowShareOf(const OpFacts& op) {
  if (!op.pairs) return 1;
  const Routing routing = op.pairs->routingAt(op.rule.sizes);
  return static_cast<double>(std::min(routing.slots, routing.experts)) /
         static_cast<double>(routing.experts);
}

std::optional<TrialLaunch> expertLaunchOf(const OpFacts& op, const backend::Launch& launch,
                                          bool isGradient) {
  if (!llvm::isa<ir::RoutingOp>(op.op)) return std::nullopt;
  const backend::Work& work = launch.work;
  const Rows rows(op);
  TrialLaunch made{work.kind, work.isHalf};
  if (work.kind == backend::Work::Kind::GroupedProduct) {
    made.grouped = shapeOf(op, rows, work, isGradient);
    return made;
  }
  if (llvm::any_of(launch.results, isTable)) {
    made.read = rows.of(work.bytes(), op.rule.operands.back());
    return made;
  }
  std::optional<Factors> array = rows.arrayWith(work.readBytes);
  if (!array) return std::nullopt;
  const bool combines = work.instructions == rows.elementsFor(*array);
  if (!combines && work.instructions > 0) return std::nullopt;
  if (llvm::isa<ir::CombineOp>(op.op)) array = op.rule.result;
  made.read = rows.ofRows(work.readBytes, *array);
  made.instructions = rows.ofRows(work.instructions, *array);
  made.written =
      combines ? rows.of(work.writtenBytes, *array) : rows.ofRows(work.writtenBytes, *array);
  return made;
}

bool noteExpertScratch(const OpFacts& op, const backend::LaunchResult& buffer, TrialPass& pass) {
  const bool isRows = buffer.name.ends_with(backend::kRowsSuffix);
  if (!op.pairs || !(isRows || isTable(buffer))) return false;
  const Rows rows(op);
  const auto bytes = static_cast<double>(buffer.bytes);
  if (!isRows) {
    pass.scratch.push_back(rows.of(bytes, op.pairs->tokens));
  } else {
    // The products of a pass take turns, and each frees its rows before the next has any.
    const Scaled room = rows.ofRows(bytes, rows.arrayWith(bytes).value_or(op.rule.result));
    if (!llvm::is_contained(pass.scratch, room)) pass.scratch.push_back(room);
  }
  return true;
}

}  // namespace partita::passes
