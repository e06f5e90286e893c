#include "compiler/import/torch/import_torch.h"

#include "base/support/error.h"

namespace partita {

TorchImport importTorch(const std::filesystem::path&, const ImportRequest&, mlir::ModuleOp) {
  refuse("exported programs cannot be imported yet");
}

TorchImport importTorch(const HeldProgram&, const ImportRequest&, mlir::ModuleOp) {
  refuse("exported programs cannot be imported yet");
}

bool translatesTorchOp(std::string_view) { return false; }

}  // namespace partita
