// Runs any pass or phase alone on a graph in MLIR's text form.

#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include "passes/partition/partition.h"
#include "tools/partita-opt/print_outputs.h"

namespace partita::opt {
namespace {

using llvm::cl::desc;
using passes::GraphPass;

struct InterpretFlags : mlir::PassPipelineOptions<InterpretFlags> {
  Option<std::string> inputs{*this, "inputs", desc("A .safetensors, .npy or .npz file")};
};

void addPasses(mlir::OpPassManager& manager, const std::vector<GraphPass>& phase) {
  for (const GraphPass& pass : phase) manager.addPass(passes::createPass(pass));
}

void registerPartition() {
  llvm::for_each(passes::partitionPasses(), passes::registerPass);
  mlir::PassPipelineRegistration<>(
      "partita-partition", "From a planned graph to local shapes and collectives",
      [](mlir::OpPassManager& manager) { addPasses(manager, passes::partitionPasses()); });
}

void registerInterpret() {
  mlir::PassPipelineRegistration<InterpretFlags>(
      "partita-interpret", "Run the graph on simulated devices and print its outputs",
      [](mlir::OpPassManager& manager, const InterpretFlags& flags) {
        const auto print = [file = flags.inputs.getValue()](mlir::ModuleOp graph) {
          printOutputs(graph, file);
        };
        addPasses(manager, {{"partita-interpret", "", print}});
      });
}

}  // namespace
}  // namespace partita::opt

int main(int argc, char** argv) {
  partita::opt::registerPartition();
  partita::opt::registerInterpret();
  mlir::DialectRegistry dialects;
  dialects.insert<partita::ir::PartitaDialect, mlir::func::FuncDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Partita's passes\n", dialects));
}
