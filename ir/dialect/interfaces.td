// What ops say of themselves. Passes ask these, and keep no lists of ops.

include "ir/dialect/dialect.td"

def FactorOp : OpInterface<"FactorOp"> {
  let cppNamespace = "::partita::ir";
  let description = [{
    An op whose `factors` attribute names its operands' and its results' dimensions with letters,
    as an einsum does. Where several factors act as one dimension, they count in row-major order
    by letter. Factors of size 1 may appear anywhere.
  }];
  let methods = [
    InterfaceMethod<"How the op may be split.", "::partita::ir::FactorRule", "factorRule">,
    InterfaceMethod<"How a device computes it.", "::partita::ir::KernelKind", "kernelKind">,
    InterfaceMethod<"What is wrong with the op's types or factors, or nothing.",
                    "std::string", "findFault", (ins "const ::partita::ir::FactorRule&":$rule)>,
    InterfaceMethod<"The meaning of one result, slow and obvious.", "::partita::ir::Tensor", "evaluate",
                    (ins "const ::partita::ir::Evaluation&":$on)>,
    InterfaceMethod<"Builds the gradients of the operands that the builder wants.", "void",
                    "gradient", (ins "::partita::ir::GradientBuilder&":$builder)>,
  ];
  let verify = [{ return ::partita::ir::verifyFactorOp($_op); }];
}

def CompositeOp : OpInterface<"CompositeOp"> {
  let cppNamespace = "::partita::ir";
  let description = "An op that primitives can stand in for.";
  let methods = [
    InterfaceMethod<"Builds those primitives over the op's own factors.", "::partita::ir::Term",
                    "decompose", (ins "::partita::ir::TermBuilder&":$builder)>,
  ];
}

def CollectiveOp : OpInterface<"CollectiveOp"> {
  let cppNamespace = "::partita::ir";
  let description = "One step of a reshard. Its group and dimensions follow from its two types.";
  let methods = [InterfaceMethod<"", "::partita::ReshardKind", "kind">];
  let verify = [{ return ::partita::ir::verifyCollectiveOp($_op); }];
}

def SavingOp : OpInterface<"SavingOp"> {
  let cppNamespace = "::partita::ir";
  let description = "An op that gives further results in a training step, for its gradient to read.";
  let methods = [InterfaceMethod<"", "std::vector<::partita::ir::SideResult>", "savedResults">];
}

def DeclaredOp : OpInterface<"DeclaredOp"> {
  let cppNamespace = "::partita::ir";
  let description = "A tensor that users name: an input, a parameter or an output.";
  let methods = [
    InterfaceMethod<"", "::llvm::StringRef", "getLabel">,
    InterfaceMethod<"As users see it.", "::llvm::ArrayRef<int64_t>", "getShape">,
    InterfaceMethod<"", "::partita::DType", "getFileType">,
  ];
}

def RoutingOp : OpInterface<"RoutingOp"> {
  let cppNamespace = "::partita::ir";
  let description = [{
    It works only on the pairs of an expert and a token that chose it. Its `axes` are the experts.
    Of the factors of its choices, those that no other tensor has are a token's slots, and the rest
    are the tokens. An expert that a token names twice counts once.
  }];
  let methods = [InterfaceMethod<"Its last operand.", "::mlir::Value", "getChoices">];
}

class Marker<string name, string meaning> : OpInterface<name> {
  let cppNamespace = "::partita::ir";
  let description = meaning;
}

def GivenOp : Marker<"GivenOp", "Its value comes from outside the step.">;
def MadeInPlaceOp : Marker<"MadeInPlaceOp", "Each reader makes its own slice of it, at no cost.">;
def ProductOp : Marker<"ProductOp", "It does matrix products, and a user may pin it by its name.">;
def SummingOp : Marker<"SummingOp", "It adds up in f32, so its result may be wider at no cost.">;
def RegroupingOp : Marker<"RegroupingOp", "Its result's own factors replace its operands' own.">;
def AxesOp : Marker<"AxesOp", "It works along the factors of its `axes` attribute.">;
def CheapOp : Marker<"CheapOp", "Selective recomputation makes it again instead of saving it.">;
def PartsOp : Marker<"PartsOp", "It keeps its operands' layout, even a partial one.">;
def TrainingOp : Marker<"TrainingOp", "Only a training step has it, never a model.">;
