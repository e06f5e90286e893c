include "ir/dialect/interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Partita_Tensor : StaticShapeTensorOf<[I1, I32, I64, F16, BF16, F32, F8E4M3FN, F8E5M2]>;

class Partita_Op<string mnemonic, list<Trait> traits = []> : Op<Partita_Dialect, mnemonic, traits>;

// Where values come from and go to. `shape` and `file_type` are what users see; the value holds the
// same elements in the same order.

class SourceOp<string mnemonic, list<Trait> traits = []> : Partita_Op<mnemonic, traits> {
  let results = (outs Partita_Tensor:$result);
  let hasVerifier = 1;
}

def InputOp : SourceOp<"input", [DeclaredOp, GivenOp]> {
  let summary = "A tensor that each run supplies; with `fill` it may be left out";
  let arguments = (ins StrAttr:$label, DenseI64ArrayAttr:$shape, DTypeAttr:$file_type,
                       OptionalAttr<I64Attr>:$fill);
  let assemblyFormat = "$label attr-dict `:` type($result)";
}

def ParameterOp : SourceOp<"parameter", [Pure, DeclaredOp, GivenOp]> {
  let summary = "A weight, stored in `file` or drawn at start-up";
  let description = "A `fresh` parameter is meant to have no file.";
  let arguments = (ins StrAttr:$label, DenseI64ArrayAttr:$shape, DTypeAttr:$file_type,
                       OptionalAttr<StrAttr>:$file, DefaultValuedAttr<I64Attr, "0">:$offset,
                       DefaultValuedAttr<InitializerAttr, "::partita::Initializer::Normal">:$initializer,
                       DefaultValuedAttr<F64Attr, "0.02">:$deviation, UnitAttr:$fresh,
                       DefaultValuedAttr<WeightRoleAttr, "::partita::WeightRole::Frozen">:$role);
  let assemblyFormat = "$label attr-dict `:` type($result)";
}

def ConstantOp : SourceOp<"constant", [Pure, MadeInPlaceOp]> {
  let summary = "Values known when compiling";
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def IotaOp : SourceOp<"iota", [Pure, MadeInPlaceOp]> {
  let summary = "Each element's global row-major index";
  let assemblyFormat = "attr-dict `:` type($result)";
}

def OutputOp : Partita_Op<"output", [DeclaredOp]> {
  let summary = "A tensor that each run returns";
  let arguments = (ins Partita_Tensor:$value, StrAttr:$label, DenseI64ArrayAttr:$shape,
                       DTypeAttr:$file_type);
  let assemblyFormat = "$label `=` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

// Primitives. Floats of any width may be mixed; they are computed in f32.

// `kernel` is a KernelKind. Each of the operands' `names` gives an index, as `kMask`, and a getter,
// as `getMask()`, which is null if the operand is left out.
class PrimitiveOp<string mnemonic, string kernel, list<string> names, dag own,
                  list<Trait> traits = [], string lead = "">
    : Partita_Op<mnemonic, [Pure, DeclareOpInterfaceMethods<FactorOp>] # traits> {
  let arguments = !con((ins Variadic<Partita_Tensor>:$inputs, StrAttr:$factors), own);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat =
      lead # " $factors `(` $inputs `)` attr-dict `:` functional-type($inputs, results)";
  string namedOperands = !interleave(!foreach(i, !range(names),
      "static constexpr size_t k" # names[i] # " = " # i # ";\n" #
      "::mlir::Value get" # names[i] # "() { return " # i # " < getNumOperands() ? getOperand(" #
      i # ") : ::mlir::Value(); }\n"), "");
  let extraClassDeclaration = namedOperands;
  let extraClassDefinition =
      "KernelKind $cppClass::kernelKind() { return KernelKind::" # kernel # "; }";
}

def ElementwiseOp : PrimitiveOp<"elementwise", "Pointwise", [], (ins FunctionAttr:$function), [], "$function"> {
  let summary = "A scalar function; operands broadcast, so `copy` transposes and broadcasts";
}

def DotOp : PrimitiveOp<"dot", "Product", ["Lhs", "Rhs"], (ins), [ProductOp, SummingOp]> {
  let summary = "The product of two operands, summed over the factors that the result lacks";
}

def ReduceOp
    : PrimitiveOp<"reduce", "Rowwise", [], (ins CombinerAttr:$combiner), [SummingOp], "$combiner"> {
  let summary = "Combines over the factors that the result lacks";
}

def GatherOp : PrimitiveOp<"gather", "Lookup", ["Table", "Indices"],
                           (ins UnitAttr:$wrap, OptionalAttr<I64Attr>:$padding)> {
  let summary = "Looks up along the table's factors that the result lacks";
  let description = [{
    With `wrap`, a negative index counts from the end. The entry `padding` gets no gradient.
  }];
}

def ScatterAddOp : PrimitiveOp<"scatter_add", "Own", ["Updates", "Indices"], (ins UnitAttr:$wrap),
                               [SummingOp]> {
  let summary = "Adds the updates into zeros, along the factors that only the result has";
}

def ScatterOp : PrimitiveOp<"scatter", "Own", ["Updates", "Indices"],
                            (ins CombinerAttr:$combiner, UnitAttr:$wrap), [], "$combiner"> {
  let summary = "As `scatter_add`, with any combiner and for integers too";
  let description = "An entry that no index names holds the combiner's identity.";
}

defvar AttentionSettings =
    (ins StrAttr:$axes, F64Attr:$scale, UnitAttr:$causal, DefaultValuedAttr<I64Attr, "0">:$window,
         OptionalAttr<F64Attr>:$soft_cap, UnitAttr:$packed, OptionalAttr<F64Attr>:$dropout,
         OptionalAttr<I64Attr>:$stream, UnitAttr:$seeded);

def AttentionGradientOp
    : PrimitiveOp<"attention_gradient", "Own", [], AttentionSettings, [AxesOp, TrainingOp]> {
  let summary = "The gradients of attention's query, key and value";
  let description = [{
    Its operands are attention's but the sinks, then attention's two results and the first one's
    gradient. With sinks, that gradient comes multiplied by the share that the keys have in each row.
  }];
  let results = (outs Partita_Tensor:$of_query, Partita_Tensor:$of_key, Partita_Tensor:$of_value);
  let extraClassDeclaration = [{
    size_t outIndex() { return getNumOperands() - 3; }
    size_t logSumExpIndex() { return getNumOperands() - 2; }
    size_t upstreamIndex() { return getNumOperands() - 1; }
  }];
}

def PagedAttentionOp
    : PrimitiveOp<"paged_attention", "Own", [],
                  (ins StrAttr:$axes, F64Attr:$scale, DefaultValuedAttr<I64Attr, "0">:$window,
                       OptionalAttr<F64Attr>:$soft_cap),
                  [ProductOp, AxesOp]> {
  let summary = "Causal attention of a ragged batch's tokens, each to its own sequence";
  let description = [{
    Its operands are (query, key, value, key cache, value cache, sequences, pages), with the tables
    of base/program/ragged.h. `axes` are the tokens, and one that is in no sequence has no defined result.
    Sinks may follow, one for each query head; they and `soft_cap` are as in `attention`. If the
    values are the keys, one cache may stand for both.
    A generation step also stores the new keys and values in the caches, for the steps after it.
  }];
}

def ReshapeOp : PrimitiveOp<"reshape", "View", [], (ins), [RegroupingOp, CheapOp]> {
  let summary = "Regroups the operand's own factors into the result's";
}

def SliceOp
    : PrimitiveOp<"slice", "View", [], (ins I64Attr:$start, I64Attr:$step), [RegroupingOp, CheapOp]> {
  let summary = "Index i of the result's own factors reads start + i * step of the operand's";
}

def ConcatOp : PrimitiveOp<"concat", "Pointwise", [], (ins), [RegroupingOp, CheapOp]> {
  let summary = "Joins each operand's own factors, end to end, into the result's";
}

def CumSumOp : PrimitiveOp<"cumsum", "Rowwise", [], (ins StrAttr:$axes), [AxesOp]> {
  let summary = "Running sums along `axes`";
}

// Composites.

class Composite<string mnemonic, string kernel, list<string> names, dag own, list<Trait> traits = []>
    : PrimitiveOp<mnemonic, kernel, names, own, [DeclareOpInterfaceMethods<CompositeOp>] # traits>;

def SoftmaxOp
    : Composite<"softmax", "Rowwise", [], (ins StrAttr:$axes, UnitAttr:$log), [AxesOp, CheapOp]> {
  let summary = "Softmax, or its logarithm, over `axes`";
}

def NormOp : Composite<"norm", "Rowwise", ["Input", "Scale", "Bias"],
                       (ins StrAttr:$axes, F64Attr:$epsilon, UnitAttr:$centered), [AxesOp, CheapOp]> {
  let summary = "Layer norm if `centered`, else RMS norm, over `axes`; the scale and bias are optional";
}

def ArgMaxOp : Composite<"argmax", "Rowwise", [], (ins UnitAttr:$smallest, UnitAttr:$last)> {
  let summary = "The first, or `last`, index of the largest, or `smallest`, value";
}

def AttentionOp
    : Composite<"attention", "Own", ["Query", "Key", "Value"], AttentionSettings,
                [ProductOp, AxesOp, DeclareOpInterfaceMethods<SavingOp>]> {
  let summary = "softmax(scale * query . key, masked) . value; the mask and the sinks are optional";
  let description = [{
    `axes` are the queries' positions. Of the factors that the result lacks, those of `value` are
    the keys' positions and the rest are the heads' width. A boolean mask keeps where it is true; a
    float one is added. `causal` keeps keys j <= i, and a `window` those with j > i - window. A row
    with no visible key is 0. The log-sum-exp of each row's scores is f32, and -infinity for such
    a row; no gradient flows back through it.

    With `soft_cap`, a scaled score s becomes soft_cap * tanh(s / soft_cap) before it is masked. A
    sink is one more score in a row's softmax, which has no value, and is not in the log-sum-exp.
    Sinks come after a mask, for which a scalar `true` will do.

    With `packed`, a mask is needed too, and two i32 operands follow the sinks' place: the documents
    of the queries and of the keys. Neither may fall along the positions. A query sees only the
    keys of its own document.

    `dropout` is the rate at which a training step drops weights, by the random `stream`. That step
    makes the op `seeded`, with a last operand of i64 seeds: see base/program/dropout.h.
  }];
  let results = (outs Partita_Tensor:$result, Optional<Partita_Tensor>:$log_sum_exp);
  let extraClassDeclaration = namedOperands # [{
    static constexpr size_t kMask = 3, kSinks = 4;
    // Both are null if the operand is left out.
    ::mlir::Value getMask();
    ::mlir::Value getSinks();
    operator ::mlir::Value() { return getResult(); }
  }];
}

def CrossEntropyOp : Composite<"cross_entropy", "Rowwise", ["Logits", "Labels"], (ins)> {
  let summary = "Each row's loss; 0 where the label is negative";
}

def DropoutOp
    : Composite<"dropout", "Rowwise", [], (ins F64Attr:$rate, I64Attr:$stream, UnitAttr:$jitter),
                [CheapOp]> {
  let summary = "In a training step, zeroes elements at `rate` and scales the rest; else a copy";
  let description = [{
    With `jitter`, it multiplies each element by a number drawn evenly from 1 - rate to 1 + rate.
    Ops of one `stream` draw the same.
  }];
}

// Training steps. The next two keep their operands' layout, even a partial one: they read a result
// as its op leaves it, unless that op names a held layout.

def AddPartsOp : Partita_Op<"add_parts", [Pure, PartsOp, TrainingOp]> {
  let summary = "The sum of values that lie alike";
  let arguments = (ins Variadic<Partita_Tensor>:$parts);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "`(` $parts `)` attr-dict `:` functional-type($parts, $result)";
  let hasVerifier = 1;
}

def AccumulateOp : Partita_Op<"accumulate", [PartsOp, TrainingOp]> {
  let summary = "The sum over the microbatches so far";
  let arguments = (ins Partita_Tensor:$input);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def MicrobatchOp : SourceOp<"microbatch", [TrainingOp]> {
  let summary = "Counts from 0 while the ops up to `end_microbatches` run `count` times";
  let arguments = (ins I64Attr:$count);
  let assemblyFormat = "$count attr-dict `:` type($result)";
}

def EndMicrobatchesOp : Partita_Op<"end_microbatches", [TrainingOp]> {
  let summary = "Ends the loop. Later ops see the values of its last turn.";
  let assemblyFormat = "attr-dict";
}

def AssignOp : Partita_Op<"assign", [SameVariadicOperandSize, TrainingOp]> {
  let summary = "Gives parameters of one shape and layout new values. No later op may read them.";
  let arguments = (ins Variadic<Partita_Tensor>:$targets, Variadic<Partita_Tensor>:$values);
  let assemblyFormat =
      "`(` $targets `)` `=` `(` $values `)` attr-dict `:` `(` type($targets) `)` `=` `(` type($values) `)`";
  let hasVerifier = 1;
}

// Changes of layout.

class LayoutOp<string mnemonic, list<Trait> traits = []> : Partita_Op<mnemonic, [Pure] # traits> {
  let arguments = (ins Partita_Tensor:$input);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def ReshardOp : LayoutOp<"reshard"> {
  let summary = "The same values in another layout";
  let hasVerifier = 1;
}

class StepOp<string mnemonic, string kind> : LayoutOp<mnemonic, [CollectiveOp]> {
  let extraClassDeclaration =
      "::partita::ReshardKind kind() { return ::partita::ReshardKind::" # kind # "; }";
}

def LocalSliceOp : StepOp<"local_slice", "Slice">;
def AllReduceOp : StepOp<"all_reduce", "AllReduce">;
def AllGatherOp : StepOp<"all_gather", "AllGather">;
def ReduceScatterOp : StepOp<"reduce_scatter", "ReduceScatter">;
def AllToAllOp : StepOp<"all_to_all", "AllToAll">;
def PermuteOp : StepOp<"permute", "Permute">;

include "ir/dialect/convolution_ops.td"
include "ir/dialect/expert_ops.td"
include "ir/dialect/pipeline_ops.td"
include "ir/dialect/recurrent_ops.td"
