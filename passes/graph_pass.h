#pragma once

#include <functional>

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include "ir/dialect/dialect.h"

namespace partita::passes {

// A pass that is one function of a graph. An Error that it throws becomes a diagnostic.
struct GraphPass {
  llvm::StringRef name;  // "partita-refine-dimensions"
  llvm::StringRef summary;
  std::function<void(mlir::ModuleOp)> run;
};

std::unique_ptr<mlir::Pass> createPass(const GraphPass& pass);
// Lets partita-opt run it by name.
void registerPass(const GraphPass& pass);

// Runs the passes, verifying after each. A pass's refusal is thrown again as it was; a graph that
// does not verify is a failure.
void runPasses(mlir::ModuleOp graph, const std::vector<GraphPass>& passes);

}  // namespace partita::passes
