// Marks the layers' products with their weights. Routers, heads and what works in f32 stay as they
// are, and so do the thin products of an adapter, which would gain nothing.

#include "ir/dialect/fp8.h"
#include "passes/normalize/form.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_MARKFP8PRODUCTS
#include "passes/passes.h.inc"

namespace {

struct MarkFp8Products : impl::MarkFp8ProductsBase<MarkFp8Products> {
  void run(mlir::ModuleOp graph) override {
    for (ir::DotOp op : ir::bodyOf(graph).getOps<ir::DotOp>()) {
      if (ir::blockOf(op) && op.getRhs().getDefiningOp<ir::ParameterOp>())
        ir::setFp8Roles(op, {ir::Fp8Role::Activation, ir::Fp8Role::Weight});
    }
  }
};

}  // namespace
}  // namespace partita::passes
