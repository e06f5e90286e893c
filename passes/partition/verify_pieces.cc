#include "base/support/error.h"
#include "ir/dialect/pieces.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_VERIFYPIECES
#include "passes/passes.h.inc"

namespace {

struct VerifyPieces : impl::VerifyPiecesBase<VerifyPieces> {
  void run(mlir::ModuleOp graph) override {
    markAllAnalysesPreserved();
    for (const auto findFault : {ir::findPipelineFault, ir::findPieceFault}) {
      if (const std::string fault = findFault(graph); !fault.empty()) refuse(fault);
    }
  }
};

}  // namespace
}  // namespace partita::passes
