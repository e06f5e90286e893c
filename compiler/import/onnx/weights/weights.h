#pragma once

// An exporter keeps a module's outputs, but not its parameters: it merges equal tensors, copies
// tied ones, folds others, and stores constants beside them. This undoes that as far as the file
// allows.

#include "base/checkpoints/module_names.h"
#include "compiler/import/onnx/storage.h"

namespace partita::onnx_import {

enum class Role {
  Trained,
  Unsettled,  // The user must say whether it is trained.
  Statistic,  // A batch norm's.
  Fixed,      // One of a single element is compiled in.
};

struct ModelWeights {
  std::map<std::string, Role> roles;  // Of the main graph's floating initializers.
  Role otherRole = Role::Trained;     // Of other initializers of several elements.
  ModuleNames names;
  // The module's parameters that no initializer stands for, each with why it cannot be trained, or
  // nothing if the graph does not depend on it.
  std::map<std::string, std::string> absent;
  std::string whyUntrainable;  // If the graph is not what the module computes in training.
};

// Inference and training get the same initializers, so that one's checkpoints suit the other.
ModelWeights recoverWeights(Model& model, const Storage& storage, bool trains);

}  // namespace partita::onnx_import
