#pragma once

// What the passes of passes.td are made of.

#include "base/support/enum_values.h"
#include "ir/pass/guarded_pass.h"

namespace partita::passes {

// Refuses a graph that has been planned or partitioned.
class BeforePlanningPass : public GuardedPass {
 protected:
  using GuardedPass::GuardedPass;
  void checkInput(mlir::ModuleOp graph) const override;
};

// Refuses a mesh, a strategy or a held layout that cannot be run, and a partitioned graph.
class AfterPlanningPass : public GuardedPass {
 protected:
  using GuardedPass::GuardedPass;
  void checkInput(mlir::ModuleOp graph) const override;
};

// Lets an option take each of an enumeration's values, by its name.
template <class Enum>
struct ByName {
  template <class Option>
  void apply(Option& option) const {
    for (const Enum value : kValuesOf<Enum>)
      option.getParser().addLiteralOption(nameOf(value), value, "");
  }
};

}  // namespace partita::passes
