// Runs any pass or phase alone on a graph in MLIR's text form.

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include "ir/dialect/dialect.h"
#include "tools/partita-opt/pipelines.h"

int main(int argc, char** argv) {
  partita::opt::registerPassesAndPhases();
  mlir::DialectRegistry dialects;
  dialects.insert<partita::ir::PartitaDialect, mlir::func::FuncDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Partita's passes\n", dialects));
}
