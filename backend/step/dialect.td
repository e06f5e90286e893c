#ifndef PARTITA_STEP_DIALECT
#define PARTITA_STEP_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Step_Dialect : Dialect {
  let name = "step";
  let cppNamespace = "::partita::backend::step";
  let summary = "What a rank does in one step: buffers, launches, library calls and transfers";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Buffer : TypeDef<Step_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "an address in a buffer";
}

class Step_Enum<string name, list<string> names>
    : I32EnumAttr<name, name,
                  !foreach(i, !range(names), I32EnumAttrCase<names[i], i, !tolower(names[i])>)> {
  let cppNamespace = "::partita::backend::step";
}

// A step that trains also evaluates. This says which of the two runs a statement.
def ModeAttr : Step_Enum<"Mode", ["Always", "Training", "Evaluation"]>;

// A temporary lives from its first use to its last, a sum or a stack through the whole loop over
// microbatches, and an input or a lookup's fault slot through the step. The last two are weights.
def BufferKindAttr : Step_Enum<"BufferKind",
    ["Temporary", "Sum", "Stack", "Input", "Fault", "Weight", "Optimizer"]>;

// What a buffer's offset counts from. After the first two come a task's slots, in the order of
// partita::Slot.
def ArenaAttr : Step_Enum<"Arena", ["Weights", "Activations", "Received", "Sent",
    "Returned", "Replied", "Saved", "Kept", "Deferred"]>;

// In the order of ir::Piece::Kind.
def PhaseAttr : Step_Enum<"Phase", ["Forward", "Backward", "Weights", "Finish"]>;

// A plain C++ value. backend/step/syntax.cc says how each is written.
class PlainAttr<string name, string type, string accessed = type> : AttrDef<Step_Dialect, name> {
  let mnemonic = !tolower(name);
  let parameters = (ins AttrParameter<type, "", accessed>:$value);
  let assemblyFormat = "`<` custom<Plain>($value) `>`";
  let returnType = accessed;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::partita::backend::step::" # name # "Attr::get($_builder.getContext(), $0)";
}

def ElementAttr : PlainAttr<"Element", "::partita::DType">;
def ReductionAttr : PlainAttr<"Reduction", "::partita::Reduction">;
def FunctionAttr : PlainAttr<"Function", "::partita::ir::Function">;
def ConvolvedAttr : PlainAttr<"Convolved", "::partita::ir::Convolved">;
def PoolingAttr : PlainAttr<"Pooling", "::partita::ir::Pooling">;
def StreamAttr : PlainAttr<"Stream", "::partita::backend::Stream">;
def SizeAttr : PlainAttr<"Size", "::partita::backend::Size">;
def StridesAttr : PlainAttr<"Strides", "::partita::backend::Strides">;
def OffsetAttr : PlainAttr<"Offset", "::partita::backend::Affine">;
def CutAttr : PlainAttr<"Cut", "::partita::backend::Cut">;
def NarrowAttr : PlainAttr<"Narrow", "::partita::NarrowRows">;
def KernelAttr
    : PlainAttr<"Kernel", "::partita::backend::Kernel", "const ::partita::backend::Kernel&">;

def Statement : OpInterface<"Statement"> {
  let cppNamespace = "::partita::backend::step";
  let description = "Something that the host queues. Its memory effects name its buffers.";
  let methods = [
    InterfaceMethod<"The model's op that it comes from.", "::llvm::StringRef", "getLabel">,
    InterfaceMethod<"In a `step.repeat`, the labels of the turns after the first.",
                    "::mlir::ArrayAttr", "getLaterLabelsAttr">,
    InterfaceMethod<"", "void", "setLaterLabelsAttr", (ins "::mlir::ArrayAttr":$labels)>,
    InterfaceMethod<"", "::partita::backend::step::Mode", "getMode">,
    InterfaceMethod<"", "void", "setMode", (ins "::partita::backend::step::Mode":$mode)>,
    InterfaceMethod<"What the cost model prices.", "::partita::backend::Work", "work">,
  ];
  let verify = [{ return ::partita::backend::step::verifyStatement($_op); }];
}

def Transfer : OpInterface<"Transfer"> {
  let cppNamespace = "::partita::backend::step";
  let description = "A statement that waits for other ranks, unless it is in a `step.start`.";
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getIn">,
    InterfaceMethod<"", "::mlir::Value", "getOut">,
    InterfaceMethod<"", "::partita::backend::step::Exchange", "exchange",
                    (ins "const ::partita::Mesh&":$mesh)>,
    InterfaceMethod<"Whether the runtime can run it beside other work.", "bool", "mayStart">,
  ];
  let verify = [{ return ::partita::backend::step::verifyTransfer($_op); }];
}

#endif
