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
def InitializerAttr : Partita_NamedEnum<"Initializer", "normal, zeros, ones or uniform">;
def WeightRoleAttr : Partita_NamedEnum<"WeightRole", "a weight's role, such as frozen">;

// ir/dialect/functions.cc gives each its meaning.
def FunctionAttr : Partita_Enum<"Function", [
  "Copy", "Cast", "Neg", "Abs", "Sign", "Relu", "Not", "Binade",
  "Exp", "Expm1", "Log", "Log1p", "Log2", "Log10", "Sqrt", "Rsqrt",
  "Sin", "Cos", "Tan", "Asin", "Acos", "Atan",
  "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Erf", "Erfc", "LogGamma", "Floor", "Ceil",
  "Round", "Sigmoid", "Silu", "Softplus", "Gelu", "GeluTanh", "IsNan", "IsInf",
  "Add", "Sub", "Mul", "Rescale", "Div", "Pow", "Atan2", "CopySign", "Max", "Min", "Mod", "Rem",
  "And", "Or", "Xor", "Hash",
  "Equal", "NotEqual", "Less", "LessEqual", "Select"]>;

// In the order of partita::Reduction.
def CombinerAttr : Partita_Enum<"Combiner", ["Sum", "Max", "Min", "Product"]>;

// Which of a convolution's three tensors an op gives.
def ConvolvedAttr : Partita_Enum<"Convolved", ["Output", "Input", "Weight"]>;

def PoolingAttr : Partita_Enum<"Pooling", ["Max", "ArgMax", "Sum", "Spread", "MaxSpread"]>;

#endif
