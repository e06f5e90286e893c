#pragma once

#include <string>
#include <vector>

#include "base/checkpoints/module_names.h"
#include "ir/dialect/dialect.h"

namespace partita::adapters {

// How a graph's parameters are named in the PyTorch module that PEFT would be given.
struct ModelNames {
  std::string model;      // For messages.
  std::string modelType;  // Of a Hugging Face folder. Empty for an exported module.
  ModuleNames ofModule;   // Of an exported module.

  bool isHuggingFace() const { return !modelType.empty(); }
  // In the model's files. A tied parameter has several.
  std::vector<std::string> namesOf(ir::ParameterOp parameter) const;
  // Whether the graph holds the parameter just as the module does.
  bool isAsInModule(ir::ParameterOp parameter) const;
  // What transformers 5 calls a tensor that a model's or an adapter's file names so.
  std::string currentName(std::string name) const;
};

// A parameter under one of its names.
struct Holder {
  ir::ParameterOp parameter;
  std::string storedName, name;  // In the model's files, and the current one.
  std::vector<mlir::OpOperand*> uses;
  bool isTied = false;       // Another holder has the parameter's other uses.
  bool isAmbiguous = false;  // It is tied, and the graph does not show which name has which use.
};

// In the graph's order.
std::vector<Holder> findHolders(mlir::ModuleOp graph, const ModelNames& names);

// "a.b" of "a.b.c", and nothing of "c".
std::string moduleOf(const std::string& name);

}  // namespace partita::adapters
