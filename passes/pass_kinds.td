// See pass_kinds.h.

include "mlir/Pass/PassBase.td"

class PartitaPass<string flag, string kind, string what>
    : PassBase<"partita-" # flag, "::partita::passes::" # kind> {
  let summary = what;
}

class AnyTime<string flag, string what> : PartitaPass<flag, "GuardedPass", what>;
class BeforePlanning<string flag, string what> : PartitaPass<flag, "BeforePlanningPass", what>;
class AfterPlanning<string flag, string what> : PartitaPass<flag, "AfterPlanningPass", what>;

class Count<string name, string flag, int initial, string what>
    : Option<name, flag, "int64_t", !cast<string>(initial), what>;
class Choice<string name, string enumeration, string initial, string what>
    : Option<name, name, enumeration, enumeration # "::" # initial, what,
             "::partita::passes::ByName<" # enumeration # ">()">;
