#pragma once

#include "compiler/import/torch/call.h"
#include "compiler/import/torch/memory/view.h"

namespace partita::torch_import {

// An op whose results may share the elements of its first argument.
struct ViewOp {
  enum class Shares { Always, IfStridesAllow, IfLaidAlike };

  std::vector<View> (*views)(Call& call, const Array& base) = nullptr;  // One for each result.
  Shares shares = Shares::Always;
  bool detaches = false;
  bool seesMemory = false;  // Its base is the memory that the argument lies in.
};

// The keys are as those of `Translations`.
const std::map<std::string, ViewOp>& aliasingOps();

}  // namespace partita::torch_import
