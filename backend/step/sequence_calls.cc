// What recurrent layers, sorts and scatters cost.

#include <cmath>

#include "backend/step/dialect.h"
#include "ir/ops/recurrence.h"

namespace partita::backend::step {
namespace {

double bytesOf(mlir::Value operand, const Size& count) {
  return static_cast<double>(count.usual() * byteWidth(elementOf(operand)));
}

// A product for each step, which reads the weights again.
template <class Op>
Work recurrentWork(Op op, mlir::Value projections, mlir::Value states) {
  const Cell cell = *ir::cellNamed(op.getCell());
  const Size units = op.getBatch() * op.getSteps() * op.getHidden();
  const Size gates = op.getHidden() * gatesOf(cell);
  Work work{Work::Kind::Product,
            bytesOf(projections, units * gatesOf(cell)) +
                bytesOf(op.getWeights(), op.getSteps() * gates * op.getHidden()),
            bytesOf(states, units * statesOf(cell))};
  work.batch = op.getSteps().largest();
  work.m = op.getBatch().largest();
  work.n = gates.largest();
  work.k = work.alignment = op.getHidden().largest();
  work.isHalf = elementOf(op.getWeights()) != DType::F32;
  return work;
}

}  // namespace

Work RecurrentOp::work() { return recurrentWork(*this, getProjections(), getOut()); }

Work RecurrentGradientOp::work() {
  return recurrentWork(*this, getProjectionsGradient(), getOutGradient());
}

Work SortOp::work() {
  const Size all = getRows() * getWidth();
  const double rounds = std::log2(static_cast<double>(getWidth().usual()) + 1);
  return {Work::Kind::Kernel, bytesOf(getIn(), all), bytesOf(getOut(), getRows() * getCount()),
          static_cast<double>(all.usual()) * rounds * rounds};
}

Work ScatterOp::work() {
  const Size each = getBatch() * getWidth();
  Work work{Work::Kind::Scatter, bytesOf(getUpdates(), each * getLookups()),
            bytesOf(getOut(), each * getRows())};
  work.m = (getBatch() * getLookups()).largest();
  work.n = getWidth().largest();
  return work;
}

}  // namespace partita::backend::step
