// Convolutions and pools: what each must hold, and what it costs.

#include "backend/graph/window_work.h"
#include "backend/step/dialect.h"
#include "ir/dialect/verifier.h"

namespace partita::backend::step {

mlir::LogicalResult ConvolutionOp::verify() {
  return ir::report(*this, ir::findWindowsFault(*this));
}

mlir::LogicalResult PoolOp::verify() { return ir::report(*this, ir::findWindowsFault(*this)); }

Work ConvolutionOp::work() {
  return convolutionWork({getGives(), getBatch().usual(), getGroups().usual(),
                          getChannels().usual(), getFilters().usual(), ir::windowsOf(*this),
                          elementOf(getA()), elementOf(getOut())});
}

Work PoolOp::work() {
  return poolWork(getPooling(), (getOuter() * getInner()).usual(), ir::windowsOf(*this),
                  elementOf(getIn()));
}

}  // namespace partita::backend::step
