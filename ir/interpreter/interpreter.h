#pragma once

#include <map>
#include <string>

#include "ir/dialect/dialect.h"

namespace partita::ir {

using NamedTensors = std::map<std::string, Tensor>;

// Runs a graph from any phase, on as many simulated devices as its mesh has, and returns its
// outputs whole. `given` holds the inputs, and any parameters that are not to come from their
// files. Throws an Error if a collective's group lacks the data, or if copies of a slice differ.
// What a training step assigns is returned too, and may be given to the next: a parameter under its
// name, and the optimizer's state under "ROLE/NAME".
NamedTensors interpret(mlir::ModuleOp graph, const NamedTensors& given);

// Works out, and remembers, the values that depend on no input or parameter. It holds on to
// values, so it must not be asked again once an op that it has seen is erased or changed.
class ConstantEvaluator {
 public:
  bool isConstant(mlir::Value value);
  // Null if it is not constant.
  const Tensor* evaluate(mlir::Value value);

 private:
  llvm::DenseMap<mlir::Value, bool> isConstant_;
  llvm::DenseMap<mlir::Value, std::unique_ptr<Tensor>> values_;
};

// A tensor of a file, in the type that a graph holds it in.
Tensor decodeTensor(DType fileType, const Shape& shape, std::string_view bytes);

}  // namespace partita::ir
