#pragma once

// What an importer tells the driver and the training passes about a model.

#include <map>

#include "ir/dialect/dialect.h"

namespace partita::ir {

// On a parameter: the file does not say whether it is trained.
constexpr llvm::StringLiteral kUnsettledAttr = "partita.unsettled";
// On a graph: the first place where the model computes in f64.
constexpr llvm::StringLiteral kDoublesAttr = "partita.doubles";
// An output of this and a statistic's name is its value after a training step.
constexpr llvm::StringLiteral kNextPrefix = "partita.next/";

// A parameter's names in the module that the graph was exported from.
std::vector<std::string> moduleNamesOf(ParameterOp op);
void setModuleNames(ParameterOp op, const std::vector<std::string>& names);

// That module's parameters that the graph lacks, each with why it cannot be trained, or nothing if
// it is unused.
std::map<std::string, std::string> absentParametersOf(mlir::ModuleOp graph);
void setAbsentParameters(mlir::ModuleOp graph, const std::map<std::string, std::string>& absent);

void dropWeightNotes(mlir::ModuleOp graph);

inline bool isNextValue(OutputOp op) { return op.getLabel().starts_with(kNextPrefix); }

}  // namespace partita::ir
