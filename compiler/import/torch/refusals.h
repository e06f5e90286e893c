#pragma once

#include "llvm/ADT/MapVector.h"

#include "compiler/import/torch/format/program.h"

namespace partita::torch_import {

// Collects all that a program cannot have, so that its user learns of it at once.
class Refusals {
 public:
  void add(const Node& node, const std::string& reason);
  bool empty() const { return places_.empty(); }
  // The same fault at the same line, as each of a model's layers has it, is listed once.
  [[noreturn]] void raise() const;

 private:
  using Fault = std::pair<std::string, std::string>;  // The op with its reason, and the line.

  llvm::MapVector<Fault, std::vector<std::string>, std::map<Fault, unsigned>> places_;
};

// "aten.add.Tensor in layers.0, at model.py:12".
std::string placeOf(const Node& node);

}  // namespace partita::torch_import
