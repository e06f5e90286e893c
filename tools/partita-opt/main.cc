// Runs any pass or phase alone on a graph in MLIR's text form.

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include "backend/step/passes.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"
#include "passes/passes.h"
#include "tools/partita-opt/passes.h"

namespace partita::passes {
#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"
}  // namespace partita::passes

namespace partita::opt {
#define GEN_PASS_REGISTRATION
#include "tools/partita-opt/passes.h.inc"
}  // namespace partita::opt

int main(int argc, char** argv) {
  using namespace partita;
  passes::registerGraphPasses();
  passes::registerNormalizePasses();
  passes::registerPartitionPasses();
  opt::registerToolPasses();
  mlir::DialectRegistry dialects;
  dialects.insert<ir::PartitaDialect, mlir::func::FuncDialect>();
  backend::step::registerDialectAndPasses(dialects);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Partita's passes\n", dialects));
}
