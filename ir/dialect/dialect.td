#ifndef PARTITA_DIALECT
#define PARTITA_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Partita_Dialect : Dialect {
  let name = "partita";
  let cppNamespace = "::partita::ir";
  let summary = "Tensor ops that state how their dimensions relate";
  let useDefaultAttributePrinterParser = 1;
}

def LayoutAttr : AttrDef<Partita_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "How a tensor lies on the mesh";
  let description = [{
    The encoding of a partitioned tensor's type, whose own shape is that of the largest slice.
    `tensor<4x16xf32, #partita.layout<[7 {0}, 16], sum {1}>>` has 7 rows split along mesh axis 0,
    and is still to be summed along axis 1.
  }];
  let parameters = (ins
    ArrayRefParameter<"int64_t">:$globalShape,
    ArrayRefParameter<"::mlir::DenseI32ArrayAttr">:$dims,
    "::mlir::DenseI32ArrayAttr":$partial,
    "unsigned":$reduction);
  let hasCustomAssemblyFormat = 1;
}

class Partita_Enum<string name, list<string> names>
    : I32EnumAttr<name, name,
                  !foreach(i, !range(names), I32EnumAttrCase<names[i], i, !tolower(names[i])>)> {
  let cppNamespace = "::partita::ir";
}

// One of base/'s enumerations, written as its name, so that its table stays the only list.
class Partita_NamedEnum<string type, string what>
    : StringBasedAttr<CPred<"::partita::ir::namesOneOf<::partita::" # type # ">($_self)">, what> {
  let returnType = "::partita::" # type;
  let convertFromStorage = "*::partita::valueNamed<::partita::" # type # ">($_self.getValue())";
  let constBuilderCall = "$_builder.getStringAttr(::partita::nameOf($0))";
}

def DTypeAttr : Partita_NamedEnum<"DType", "an element type, such as f32">;
def InitializerAttr : Partita_NamedEnum<"Initializer", "normal, zeros or ones">;
def WeightRoleAttr : Partita_NamedEnum<"WeightRole", "a weight's role, such as frozen">;

// ir/dialect/functions.cc gives each its meaning.
def FunctionAttr : Partita_Enum<"Function", [
  "Copy", "Cast", "Neg", "Abs", "Sign", "Relu", "Not",
  "Exp", "Log", "Sqrt", "Rsqrt", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh",
  "Tanh", "Asinh", "Acosh", "Atanh", "Erf", "Floor", "Ceil", "Round", "Sigmoid", "Silu",
  "Softplus", "Gelu", "GeluTanh", "IsNan", "IsInf",
  "Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mod", "Rem", "And", "Or", "Xor", "Hash",
  "Equal", "NotEqual", "Less", "LessEqual", "Select"]>;

// In the order of partita::Reduction.
def CombinerAttr : Partita_Enum<"Combiner", ["Sum", "Max", "Min", "Product"]>;

def FactorOp : OpInterface<"FactorOp"> {
  let cppNamespace = "::partita::ir";
  let description = [{
    An op whose `factors` attribute names its operands' and its result's dimensions with letters,
    as an einsum does. Where several factors act as one dimension, they count in row-major order
    by letter. Factors of size 1 may appear anywhere.
  }];
  let methods = [
    InterfaceMethod<"How the op may be split.", "::partita::ir::FactorRule", "factorRule">,
    InterfaceMethod<"What is wrong with the op's types or factors, or nothing.",
                    "std::string", "findFault", (ins "const ::partita::ir::FactorRule&":$rule)>,
    InterfaceMethod<"The meaning, slow and obvious.", "::partita::ir::Tensor", "evaluate",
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

#endif
