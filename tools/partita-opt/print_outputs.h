#pragma once

#include <string>

#include "ir/dialect/dialect.h"

namespace partita::opt {

// Runs the graph in the interpreter and prints a line for each output: "y: f32[2] = 1 2.5".
// The file, if one is named, holds the inputs and any parameters that have no file of their own.
void printOutputs(mlir::ModuleOp graph, const std::string& tensorFile);

}  // namespace partita::opt
