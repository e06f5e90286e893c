#include "passes/graph_pass.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"

#include "base/support/error.h"

namespace partita::passes {
namespace {

class Adaptor : public mlir::PassWrapper<Adaptor, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Adaptor)

  explicit Adaptor(GraphPass pass) : pass_(std::move(pass)) {}
  llvm::StringRef getName() const override { return pass_.name; }
  llvm::StringRef getArgument() const override { return pass_.name; }
  llvm::StringRef getDescription() const override { return pass_.summary; }

  // MLIR is built without exceptions, so none may leave.
  void runOnOperation() override {
    try {
      if (!ir::isGraph(getOperation())) refuse("expected one function of partita ops");
      pass_.run(getOperation());
    } catch (const Error& error) {
      mlir::emitError(getOperation().getLoc(), error.what());
      signalPassFailure();
    }
  }

 private:
  GraphPass pass_;
};

}  // namespace

std::unique_ptr<mlir::Pass> createPass(const GraphPass& pass) {
  return std::make_unique<Adaptor>(pass);
}

void registerPass(const GraphPass& pass) {
  mlir::registerPass([pass] { return createPass(pass); });
}

void runPasses(mlir::ModuleOp graph, const std::vector<GraphPass>& passes) {
  std::string fault;
  const mlir::ScopedDiagnosticHandler handler(
      graph.getContext(), [&](mlir::Diagnostic& diagnostic) { fault = diagnostic.str(); });
  for (const GraphPass& pass : passes) {
    pass.run(graph);
    if (failed(mlir::verify(graph))) fail("internal error after ", pass.name.str(), ": ", fault);
  }
}

}  // namespace partita::passes
