// The passes that only partita-opt has. The driver plans and interprets with richer requests.

include "passes/pass_kinds.td"

def PlanPass : BeforePlanning<"plan", "Choose a mesh, strategies and held layouts"> {
  let options = [
    Count<"devices", "devices", 1, "How many devices">,
    Option<"cluster", "cluster", "std::string", [{"h100"}], "A preset's name">,
    Option<"mode", "mode", "Mode", "Mode::Auto",
           "What happens to an op without a strategy", [{
      llvm::cl::values(clEnumValN(Mode::Auto, "auto", ""),
                       clEnumValN(Mode::SemiAuto, "semi-auto", ""),
                       clEnumValN(Mode::DataParallel, "data-parallel", ""))}]>,
    ListOption<"shard", "shard", "std::string", "Pins: a=((2,1),(1,1)),b=((2,),)">,
    Count<"tensorParallel", "tensor-parallel", 1, "Slices of heads and widths">,
    Count<"contextParallel", "context-parallel", 1, "Slices of the sequence">,
    Option<"randomStrategy", "random-strategy", "uint64_t", "0", "Draw strategies from a seed">,
  ];
}

def Interpret : AnyTime<"interpret", "Run the graph on simulated devices and print its outputs"> {
  let options = [
    Option<"inputs", "inputs", "std::string", "",
           "A .safetensors, .npy or .npz file of the inputs, and of parameters that have no file">,
  ];
}
