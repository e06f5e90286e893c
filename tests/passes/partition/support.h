#pragma once

#include "gmock/gmock.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/partition/partition.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {

inline void partition(mlir::ModuleOp graph) { passes::runPasses(graph, passes::partitionPasses()); }

// Partitions a copy, so that the graph can be given another plan.
inline ir::NamedTensors runPartitioned(mlir::ModuleOp graph, const ir::NamedTensors& inputs) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = graph.clone();
  partition(*copy);
  return ir::interpret(*copy, inputs);
}

inline mlir::Value split(mlir::Value value, const ir::Strategy& strategy) {
  ir::setStrategy(value.getDefiningOp(), strategy);
  return value;
}

inline mlir::Value held(mlir::Value value, const std::vector<Axes>& dims) {
  ir::setHeldLayout(value.getDefiningOp(), {dims});
  return value;
}

// The kinds of the graph's changes of layout, in order.
inline std::vector<std::string> stepsOf(mlir::ModuleOp graph) {
  std::vector<std::string> kinds;
  for (ir::CollectiveOp op : ir::bodyOf(graph).getOps<ir::CollectiveOp>()) {
    kinds.push_back(ir::kindOf(op));
  }
  return kinds;
}

inline ir::Tensor counting(const Shape& shape, DType type = DType::F32) {
  return ir::Tensor::ofIntegers(type, shape, ir::stridedOffsets({elementCount(shape)}, {1}));
}

inline auto throwsError(const std::string& part) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(part));
}

}  // namespace partita::testing
