// What the calls of expert layers cost.

#include "backend/graph/expert_work.h"
#include "backend/step/dialect.h"

namespace partita::backend::step {
namespace {

template <class Op>
Routing routingOf(Op op) {
  return {op.getTokens().usual(), op.getSlots().usual(), op.getExperts().usual()};
}

double bytesOf(mlir::Value operand, double count) {
  return count * static_cast<double>(byteWidth(elementOf(operand)));
}

// The elements of the rows that are in use.
template <class Op>
double movedBy(Op op) {
  return routingOf(op).assumedRows(static_cast<int64_t>(op.getAllExperts())) *
         static_cast<double>(op.getWidth().usual());
}

}  // namespace

Work TopKOp::work() {
  const auto scores = static_cast<double>((getRows() * getWidth()).usual());
  const auto count = static_cast<double>(getCount().usual());
  return {Work::Kind::Kernel, bytesOf(getIn(), scores),
          bytesOf(getOut(), static_cast<double>(getRows().usual()) * count), scores * count};
}

Work RouteOp::work() {
  const Routing routing = routingOf(*this);
  const auto slots = static_cast<double>(routing.tokens * routing.slots);
  const double rows = routing.assumedRows(static_cast<int64_t>(getAllExperts()));
  // The choices are read once to count, and once to place.
  return {Work::Kind::Kernel, 2 * bytesOf(getChoices(), slots), bytesOf(getTable(), slots + 2 * rows)};
}

Work DispatchOp::work() {
  return {Work::Kind::Kernel, bytesOf(getIn(), movedBy(*this)), bytesOf(getOut(), movedBy(*this))};
}

Work CombineOp::work() {
  const Size array = getWidth() * (getExpertStride() == 0 ? 1 : getExperts()) *
                     (getTokenStride() == 0 ? 1 : getTokens());
  return {Work::Kind::Kernel, bytesOf(getIn(), movedBy(*this)),
          bytesOf(getOut(), static_cast<double>(array.usual()))};
}

Work GroupedMatmulOp::work() {
  return groupedWorkOf({routingOf(*this), static_cast<int64_t>(getAllExperts()), getN().usual(),
                        getK().usual(), elementOf(getA()), elementOf(getOut()), getGivesWeights(),
                        getAccumulates() || getAdds()});
}

}  // namespace partita::backend::step
