#pragma once

// What the back end needs to know of a generation step's graph.

#include "backend/graph/size.h"
#include "base/program/manifest.h"
#include "ir/analysis/dimension_classes.h"

namespace partita::backend {

// Which dimensions have a size that each step gives. In other graphs, none.
class StepCounts {
 public:
  explicit StepCounts(mlir::ModuleOp graph);

  ir::Count of(mlir::Value value, size_t dim) const;

 private:
  std::optional<ir::DimensionClasses> classes_;
  std::map<int, ir::Count> counts_;  // By class.
};

// Turns the inputs and outputs of a generation step into the manifest's `generation`.
void describeGeneration(mlir::ModuleOp graph, Manifest& manifest);

}  // namespace partita::backend
