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

template <class Op>
double rowsOf(Op op) {
  return routingOf(op).assumedRows(static_cast<int64_t>(op.getAllExperts()));
}

}  // namespace

Work TopKOp::work() {
  const auto scores = static_cast<double>((getRows() * getWidth()).usual());
  const auto count = static_cast<double>(getCount().usual());
  return {Work::Kind::Kernel, bytesOf(getIn(), scores),
          bytesOf(getOut(), static_cast<double>(getRows().usual()) * count), scores * count};
}

Work RouteOp::work() { return routeWork(routingOf(*this)); }

Work DispatchOp::work() {
  return dispatchWork(rowsOf(*this), getWidth().usual(), elementOf(getIn()), elementOf(getOut()));
}

Work CombineOp::work() {
  const Size array = getWidth() * (getExpertStride() == 0 ? 1 : getExperts()) *
                     (getTokenStride() == 0 ? 1 : getTokens());
  return combineWork(rowsOf(*this), getWidth().usual(), elementOf(getIn()),
                     bytesOf(getOut(), static_cast<double>(array.usual())));
}

Work GroupedMatmulOp::work() {
  return groupedWork({rowsOf(*this), getExperts().usual(), getN().usual(), getK().usual(),
                      elementOf(getA()), elementOf(getOut()), getGivesWeights(),
                      getAccumulates() || getAdds(),
                      getNarrowB() ? getNarrowB()->bytesPerValue() : 0});
}

}  // namespace partita::backend::step
