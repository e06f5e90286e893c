#pragma once

#include "llvm/ADT/DenseSet.h"

#include "compiler/import/arrays/array.h"

namespace partita::torch_import {

using namespace arrays;

// Knows the values that a gradient may flow through, so that no op is spent on stopping others.
class GradientFlow {
 public:
  GradientFlow(mlir::ModuleOp graph, bool trains) : graph_(graph), trains_(trains) {}

  bool reaches(const Array& x);
  Array stopped(const Array& x);
  // `values`, whose gradient goes to `old` unchanged. So it is after a write that autograd misses.
  Array inPlaceOf(const Array& old, const Array& values);

 private:
  mlir::ModuleOp graph_;
  bool trains_;
  llvm::DenseSet<mlir::Value> reached_;
  mlir::Operation* lastSeen_ = nullptr;
};

}  // namespace partita::torch_import
