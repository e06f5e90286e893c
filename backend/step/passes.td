include "mlir/Pass/PassBase.td"

class GraphPass<string flag, string what> : PassBase<flag, "::partita::passes::GuardedPass"> {
  let summary = what;
  let dependentDialects = ["StepDialect"];
  let options = [
    Option<"cuda", "cuda", "bool", "false", "For CUDA, not the CPU">,
    Option<"trains", "trains", "bool", "false", "The graph is a training step">,
  ];
}

class StepPass<string flag, string what> : PassBase<"step-" # flag, "StepPass"> {
  let summary = what;
}

// From a partitioned graph, for partita-opt.

def Lower : GraphPass<"step-lower", "Replace a graph by its step: calls and fused kernels, in order">;
def VerifyCollectives
    : GraphPass<"partita-verify-collectives", "Prove the step that a graph would become">;

// In the order that they run.

def GroupLaunches : StepPass<"group-launches",
    "Let equal small CUDA kernels that do not need each other share a launch">;
def AssignModes : StepPass<"assign-modes",
    "Say which statements only training needs, and which only evaluation">;
def SplitProducts : StepPass<"split-products",
    "Cut a product and the collective beside it into parts that can overlap"> {
  let options = [Option<"parts", "parts", "int64_t", "2", "How many, where the rows allow">];
}
def Overlap : StepPass<"overlap",
    "Start collectives early and wait for them late; weights and their gradients go in buckets">;
def FuseOperands : StepPass<"fuse-operands",
    "Let a decoding step's products and attention make the operands that only they read">;
def PlanBuffers : StepPass<"plan-buffers",
    "Give each buffer an offset, shared by those whose lives do not overlap">;
def RollLoops : StepPass<"roll-loops",
    "Turn runs that differ only in their buffers into loops, and mark equal pieces">;
def Prove : StepPass<"prove",
    "Prove that no rank waits for ever, and that every buffer is ready when it is used">;
