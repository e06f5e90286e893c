// Prints a line for each output: "y: f32[2] = 1 2.5".

#include "llvm/Support/Format.h"

#include "base/support/error.h"
#include "base/tensors/tensor_file.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/verifier.h"
#include "ir/interpreter/interpreter.h"
#include "tools/partita-opt/passes.h"

namespace partita::opt {

#define GEN_PASS_DEF_INTERPRET
#include "tools/partita-opt/passes.h.inc"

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
    const Shape shape = llvm::cast<ir::DeclaredOp>(op).getShape().vec();
    if (found->second.shape != shape) {
      refuse(file, ": ", found->first, " has the shape ", toString(found->second.shape),
             ", but the graph takes ", toString(shape));
    }
  }
  return given;
}

struct Interpret : impl::InterpretBase<Interpret> {
  using Base::Base;

  void run(mlir::ModuleOp graph) override {
    if (const std::string fault = ir::findAxesFault(ir::meshOf(graph), {}); !fault.empty()) {
      refuse(fault);
    }
    llvm::raw_ostream& out = llvm::outs();
    for (const auto& [name, tensor] : ir::interpret(graph, readGiven(graph, inputs))) {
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
};

}  // namespace
}  // namespace partita::opt
