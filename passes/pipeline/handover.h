#pragma once

// How a value gets to another stage. All of these append to the graph.

#include "ir/dialect/dialect.h"

namespace partita::passes {

mlir::Value send(mlir::ModuleOp graph, mlir::Value value, const Layout& layout);
mlir::Value receive(mlir::ModuleOp graph, mlir::Value sent);

// One value for each of some stages.
using ByStage = std::map<int64_t, mlir::Value>;

// What the stages do after their last microbatch. Without pieces, there is just stage 0.
class Finishes {
 public:
  explicit Finishes(mlir::ModuleOp graph);

  int64_t stages() const { return stages_; }
  // Later ops are this stage's.
  void enter(int64_t stage);
  // Gives each of the parts' stages their sum.
  ByStage sum(const ByStage& parts, const Layout& layout, const std::string& name);

 private:
  mlir::ModuleOp graph_;
  int64_t stages_;
  int64_t current_ = -1;
};

}  // namespace partita::passes
