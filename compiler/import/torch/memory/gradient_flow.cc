#include "compiler/import/torch/memory/gradient_flow.h"

#include <cmath>

#include "compiler/import/arrays/elementwise.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"

namespace partita::torch_import {

bool GradientFlow::reaches(const Array& x) {
  if (!trains_ || x.isEmpty()) return false;
  mlir::Block& body = ir::bodyOf(graph_);
  const auto isReached = [&](mlir::Value value) { return reached_.contains(value); };
  for (mlir::Operation* op = lastSeen_ != nullptr ? lastSeen_->getNextNode() : &body.front();
       op != &body.back(); op = op->getNextNode()) {
    lastSeen_ = op;
    if (op->hasAttr(ir::kDetachedAttr)) continue;
    if (!llvm::isa<ir::GivenOp>(op) && llvm::none_of(op->getOperands(), isReached)) continue;
    for (const mlir::Value result : op->getResults()) {
      if (isFloat(ir::dtypeOf(result))) reached_.insert(result);
    }
  }
  return isReached(x.value);
}

Array GradientFlow::stopped(const Array& x) { return reaches(x) ? withoutGradient(x) : x; }

Array GradientFlow::inPlaceOf(const Array& old, const Array& values) {
  if (!reaches(old)) return stopped(values);
  const Array fixed = stopped(old);
  const Array isFinite = absolute(fixed) < HUGE_VAL;
  return where(isFinite, old - fixed, old.scalar(0)) + stopped(values);
}

}  // namespace partita::torch_import
