#pragma once

#include <set>

#include "compiler/import/torch/supported_ops.h"

namespace partita::torch_import {

// Names each call by its module's path, so that a name does not depend on other modules.
class OpNames {
 public:
  explicit OpNames(const Graph& graph);

  // "layers.0.fc" for the one op of a module without submodules, and else "layers.0/add_2".
  std::string next(const Node& node, const Treatment& treatment);

 private:
  void survey(const Graph& graph);

  std::map<std::string, std::set<std::string>> opsOf_;  // By module.
  std::map<std::string, int64_t> counts_;
};

}  // namespace partita::torch_import
