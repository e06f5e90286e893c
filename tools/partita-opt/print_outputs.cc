#include "tools/partita-opt/print_outputs.h"

#include "llvm/Support/Format.h"

#include "base/support/error.h"
#include "base/tensors/tensor_file.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/verifier.h"
#include "ir/interpreter/interpreter.h"

namespace partita::opt {
namespace {

ir::NamedTensors readGiven(mlir::ModuleOp graph, const std::string& file) {
  ir::NamedTensors given;
  if (file.empty()) return given;
  for (const HostTensor& tensor : readTensors(file)) {
    given[tensor.name] =
        ir::decodeTensor(tensor.type, tensor.shape,
                         {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()});
  }
  for (mlir::Operation& op : ir::bodyOf(graph)) {
    const auto found = given.find(ir::nameOf(&op));
    if (!llvm::isa<ir::GivenOp>(op) || found == given.end()) continue;
    const Shape shape = op.getAttrOfType<mlir::DenseI64ArrayAttr>("shape").asArrayRef().vec();
    if (found->second.shape != shape) {
      refuse(file, ": ", found->first, " has the shape ", toString(found->second.shape),
             ", but the graph takes ", toString(shape));
    }
  }
  return given;
}

}  // namespace

void printOutputs(mlir::ModuleOp graph, const std::string& tensorFile) {
  if (const std::string fault = ir::findAxesFault(ir::meshOf(graph), {}); !fault.empty()) {
    refuse(fault);
  }
  llvm::raw_ostream& out = llvm::outs();
  for (const auto& [name, tensor] : ir::interpret(graph, readGiven(graph, tensorFile))) {
    out << name << ": " << nameOf(tensor.type) << toString(tensor.shape) << " =";
    for (const ir::Scalar value : tensor.values) {
      if (isFloat(tensor.type)) {
        out << llvm::format(" %.9g", value.real);
      } else {
        out << " " << value.integer;
      }
    }
    out << "\n";
  }
  out.flush();
}

}  // namespace partita::opt
