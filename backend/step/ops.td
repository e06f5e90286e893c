include "backend/step/dialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Step_Op<string mnemonic, list<Trait> traits = []> : Op<Step_Dialect, mnemonic, traits>;

class RegionOp<string mnemonic, list<Trait> traits>
    : Step_Op<mnemonic, traits # [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
}

class Read<Constraint type = Buffer> : Arg<type, "", [MemRead]>;
// What is written may be read too.
class Written<Constraint type = Buffer> : Arg<type, "", [MemWrite]>;

defvar Modal = (ins DefaultValuedAttr<ModeAttr, "::partita::backend::step::Mode::Always">:$mode);

//===--- Structure ---===//

def ProgramOp : RegionOp<"program", [IsolatedFromAbove, NoRegionArguments]> {
  let summary = "The stages of a step. Each runs on a `mesh` of its own";
  let arguments = (ins DenseI64ArrayAttr:$mesh, DefaultValuedAttr<I64Attr, "1">:$virtual_stages,
                       DefaultValuedAttr<I64Attr, "1">:$microbatches, UnitAttr:$trains,
                       UnitAttr:$zero_bubble);
  let assemblyFormat = "`mesh` $mesh (`trains` $trains^)? attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    Mesh mesh() { return {getMesh().vec()}; }
    Pipeline pipeline();
  }];
}

def StageOp : RegionOp<"stage", [HasParent<"ProgramOp">, NoRegionArguments]> {
  let summary = "What all ranks of a stage run, after the buffers that they hold";
  let description = [{
    The buffer plan gives the sizes of its arenas, the most that lives at once, and the part of the
    activations that its chunks' slots share.
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$weight_bytes, OptionalAttr<I64Attr>:$activation_bytes,
                       OptionalAttr<I64Attr>:$live_peak_bytes, OptionalAttr<I64Attr>:$slot_offset,
                       OptionalAttr<I64Attr>:$slot_bytes);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def MicrobatchesOp : RegionOp<"microbatches", [HasParent<"StageOp">, NoRegionArguments]> {
  let summary = "Runs once for each microbatch; in a pipeline, in the order of its schedule";
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def PieceOp : RegionOp<"piece", [ParentOneOf<["StageOp", "MicrobatchesOp"]>, NoRegionArguments]> {
  let summary = "One of a chunk's tasks for one microbatch, or a stage's finish";
  let description = [{
    `same_as` is the index of a piece that differs only in its buffers, and whose code it shares.
    The buffer plan gives a chunk's forward piece the bytes of each of the chunk's `slots`.
  }];
  let arguments = (ins PhaseAttr:$phase, I64Attr:$index, OptionalAttr<I64Attr>:$same_as,
                       OptionalAttr<DenseI64ArrayAttr>:$slots);
  let assemblyFormat = "$phase $index (`same_as` $same_as^)? attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    ir::Piece piece() {
      return {static_cast<ir::Piece::Kind>(getPhase()), static_cast<int64_t>(getIndex())};
    }
  }];
}

def RepeatOp : RegionOp<"repeat", [ParentOneOf<["StageOp", "MicrobatchesOp", "PieceOp"]>]> {
  let summary = "A loop over layers. `buffers` are its region's arguments, turn after turn";
  let arguments = (ins I64Attr:$turns, Variadic<Buffer>:$buffers);
  let assemblyFormat = "$turns `over` ` ` `[` $buffers `]` attr-dict-with-keyword $region";
}

//===--- Memory ---===//

def BufferOp : Step_Op<"buffer", [HasParent<"StageOp">]> {
  let summary = "Memory for the largest of the ranks' slices. The buffer plan says where it lies";
  let description = [{
    `usual_bytes` are those without padding, and in a generation step of one token, if they differ.
    With `overwrites`, it lies where an operand of the launch that writes it did.
    A `joint` one holds several tensors side by side, of which a statement may touch only some.
  }];
  let arguments = (ins BufferKindAttr:$kind, StrAttr:$label, ElementAttr:$element, I64Attr:$bytes,
                       OptionalAttr<I64Attr>:$usual_bytes, OptionalAttr<ArenaAttr>:$arena,
                       OptionalAttr<I64Attr>:$offset, UnitAttr:$overwrites,
                       UnitAttr:$joint);
  let results = (outs Res<Buffer, "", [MemAlloc]>:$result);
  let assemblyFormat =
      "$kind $label $element `bytes` $bytes (`in` $arena^)? (`at` $offset^)? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t usualBytes() { return getUsualBytes().value_or(getBytes()); }
    bool isWeight() { return getKind() >= BufferKind::Weight; }
  }];
}

def ViewOp : Step_Op<"view", [HasParent<"StageOp">, Pure]> {
  let summary = "An address some elements into a buffer, worked out wherever it is used";
  let arguments = (ins Buffer:$buffer, OffsetAttr:$offset);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$buffer `at` $offset attr-dict";
  let hasVerifier = 1;
}

def OutputOp : Step_Op<"output", [HasParent<"StageOp">]> {
  let summary = "The runtime reads the buffer after the step";
  let arguments = !con((ins Read<>:$buffer), Modal);
  let assemblyFormat = "$buffer (`only` $mode^)? attr-dict";
}

class MessageOp<string mnemonic, dag operands> : Step_Op<mnemonic, [HasParent<"PieceOp">]> {
  let arguments = operands;
  let assemblyFormat = "$buffers attr-dict";
}

def ReceiveOp : MessageOp<"receive", (ins Written<Variadic<Buffer>>:$buffers)> {
  let summary = "The message from the piece before. The pipeline's schedule says when it comes";
}

def SendOp : MessageOp<"send", (ins Read<Variadic<Buffer>>:$buffers)> {
  let summary = "The message to the next piece. The pipeline's schedule says when it leaves";
}

//===--- Statements ---===//

// `fields` are the attributes that are written as `name = value` after `format`.
class StatementOp<string mnemonic, dag own, string format, list<string> fields = [],
                  list<Trait> traits = []> : Step_Op<mnemonic, [Statement] # traits> {
  let arguments = !con((ins StrAttr:$label), own, Modal,
                       (ins OptionalAttr<StrArrayAttr>:$later_labels));
  let assemblyFormat = "$label (`only` $mode^)? " # format # " " #
      !interleave(!foreach(name, fields, "`" # name # "` `=` $" # name), " `,` ") # " attr-dict";
  let extraClassDeclaration = "Work work();";
}

def LaunchOp : StatementOp<"launch",
    (ins KernelAttr:$kernel, Variadic<Buffer>:$buffers,
         OptionalAttr<DenseI32ArrayAttr>:$overwrites),
    "$kernel `(` $buffers `)` (`overwrites` $overwrites^)?", [],
    [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs a generated kernel on one set of buffers, or on several at once";
  let description = [{
    `buffers` has each parameter's, for all copies, one parameter after another. `overwrites` holds
    pairs of parameters: a result, and an operand whose memory it may take.
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Work work();
    size_t copies() { return getBuffers().size() / getKernel().parameters.size(); }
  }];
}

//===--- Library calls. runtime/core/step.h says what their sizes and strides mean. ---===//

def CopyOp : StatementOp<"copy", (ins Read<>:$in, Written<>:$out, SizeAttr:$count),
    "$in `->` $out", ["count"]>;

// For CUDA; see runtime/kernels/transpose_fp8.cuh.
def TransposeOp : StatementOp<"transpose",
    (ins Read<>:$in, Read<Optional<Buffer>>:$scales, Written<>:$out, SizeAttr:$batch,
         SizeAttr:$rows, SizeAttr:$columns, SizeAttr:$pitch, SizeAttr:$stride),
    "$in (`scales` $scales^)? `->` $out", ["batch", "rows", "columns", "pitch", "stride"]>;

def MatmulOp : StatementOp<"matmul",
    (ins Read<>:$a, Read<>:$b, Read<Optional<Buffer>>:$bias, Read<Optional<Buffer>>:$residual,
         Read<Optional<Buffer>>:$scale,
         // With these three it is Step::matmulPart: `batch` members' `m` rows, from `first` on.
         OptionalAttr<DenseI32ArrayAttr>:$group, OptionalAttr<CutAttr>:$cut,
         OptionalAttr<I64Attr>:$first, UnitAttr:$packs_out,
         Written<>:$out, SizeAttr:$batch, SizeAttr:$m, SizeAttr:$n, SizeAttr:$k,
         SizeAttr:$pitch_a, SizeAttr:$pitch_b, SizeAttr:$pitch_out, SizeAttr:$stride_a,
         SizeAttr:$stride_b, UnitAttr:$transpose_a, UnitAttr:$transpose_b,
         OptionalAttr<FunctionAttr>:$activation, OptionalAttr<NarrowAttr>:$narrow_b,
         UnitAttr:$accumulates),
    "$a `,` $b (`bias` $bias^)? (`residual` $residual^)? (`scale` $scale^)? `->` $out",
    ["batch", "m", "n", "k", "pitch_a", "pitch_b", "pitch_out", "stride_a", "stride_b"],
    [AttrSizedOperandSegments]> {
  let description = "With `accumulates`, every microbatch but the first adds to what `out` holds.";
  let hasVerifier = 1;
}

def WidenOp : StatementOp<"widen",
    (ins Read<>:$in, Read<Optional<Buffer>>:$picks, Written<>:$out, NarrowAttr:$narrow,
         SizeAttr:$rows, SizeAttr:$columns, OptionalAttr<SizeAttr>:$slice_begin),
    "$in (`at` $picks^)? `->` $out", ["narrow", "rows", "columns"]> {
  let description = "`slice_begin` is the whole row's column that comes first, if it may cut a group.";
}

// Strides go along the batch, the heads, the groups and the positions. With `bias_may_be_idle`,
// the call drops its bias in a step whose masks hide nothing. runtime/core/step.h explains the
// documents and the seeds.
class AttentionCallOp<string mnemonic, dag own, string format, list<string> fields>
    : StatementOp<mnemonic,
    !con(own, (ins Read<Optional<Buffer>>:$query_documents, Read<Optional<Buffer>>:$key_documents,
                   Read<Optional<Buffer>>:$seeds,
                   SizeAttr:$batch, SizeAttr:$heads, SizeAttr:$groups, SizeAttr:$queries,
                   SizeAttr:$keys, SizeAttr:$key_width, SizeAttr:$value_width,
                   StridesAttr:$query_strides, StridesAttr:$key_strides, StridesAttr:$value_strides,
                   StridesAttr:$out_strides, OptionalAttr<StridesAttr>:$bias_strides,
                   F32Attr:$scale, UnitAttr:$causal, DefaultValuedAttr<I64Attr, "0">:$window,
                   OptionalAttr<OffsetAttr>:$first_query, UnitAttr:$bias_may_be_idle,
                   UnitAttr:$has_remainders, OptionalAttr<F32Attr>:$soft_cap,
                   OptionalAttr<StridesAttr>:$query_document_strides,
                   OptionalAttr<StridesAttr>:$key_document_strides,
                   OptionalAttr<StridesAttr>:$seed_strides, OptionalAttr<F64Attr>:$dropout,
                   OptionalAttr<OffsetAttr>:$first_key)),
    "$query `,` $key `,` $value (`bias` $bias^)? (`documents` $query_documents^)? " #
    "(`among` $key_documents^)? (`seeds` $seeds^)? " # format,
    ["batch", "heads", "groups", "queries", "keys", "key_width", "value_width", "scale",
     "query_strides", "key_strides", "value_strides", "out_strides"] # fields,
    [AttrSizedOperandSegments]> {
  let hasVerifier = 1;
}

def AttentionOp : AttentionCallOp<"attention",
    (ins Written<Optional<Buffer>>:$statistics, Read<>:$query, Read<>:$key, Read<>:$value,
         Read<Optional<Buffer>>:$bias, Written<>:$out, UnitAttr:$bias_may_swamp),
    "`->` $out (`statistics` $statistics^)?", []> {
  let description = "With `bias_may_swamp`, the bias may hold the lowest finite value of its type.";
}

def AttentionGradientOp : AttentionCallOp<"attention_gradient",
    (ins Read<>:$statistics, Read<>:$query, Read<>:$key, Read<>:$value,
         Read<Optional<Buffer>>:$bias, Read<>:$out, Read<>:$out_gradient,
         Written<>:$query_gradient, Written<>:$key_gradient, Written<>:$value_gradient,
         Written<>:$scratch, StridesAttr:$out_gradient_strides,
         StridesAttr:$query_gradient_strides, StridesAttr:$key_gradient_strides,
         StridesAttr:$value_gradient_strides),
    "`out` $out `statistics` $statistics `gradient` $out_gradient " #
    "`->` $query_gradient `,` $key_gradient `,` $value_gradient `scratch` $scratch",
    ["out_gradient_strides", "query_gradient_strides", "key_gradient_strides",
     "value_gradient_strides"]>;

def PagedAttentionOp : StatementOp<"paged_attention",
    (ins Read<>:$query, Read<>:$key, Read<>:$value, Written<>:$key_cache, Written<>:$value_cache,
         Read<>:$sequences, Read<>:$pages, Written<>:$out, Written<Optional<Buffer>>:$scratch,
         Read<Optional<Buffer>>:$sinks, OptionalAttr<F32Attr>:$soft_cap,
         SizeAttr:$heads, SizeAttr:$groups, I64Attr:$width, I64Attr:$longest, I64Attr:$window,
         F32Attr:$scale, StridesAttr:$query_strides, StridesAttr:$key_strides,
         StridesAttr:$value_strides, OptionalAttr<SizeAttr>:$token_count,
         OptionalAttr<I64Attr>:$sequence_count, F64Attr:$read_bytes, F64Attr:$written_bytes,
         F64Attr:$multiplications),
    "$query `,` $key `,` $value `caches` $key_cache `,` $value_cache " #
    "`tables` $sequences `,` $pages (`sinks` $sinks^)? `->` $out (`scratch` $scratch^)?",
    ["heads", "groups", "width", "longest", "window", "scale", "query_strides", "key_strides",
     "value_strides"], [AttrSizedOperandSegments]> {
  let description = [{
    Without the two counts, it takes those that each generation step is given. Its work depends on
    the sequences, so the last three attributes say what the graph expects.
  }];
}

def FusedOp : StatementOp<"fused", (ins), "$region", [],
    [NoTerminator, SingleBlock, NoRegionArguments, RecursiveMemoryEffects]> {
  let summary = "A call, after launches that make operands for it alone";
  let description = [{
    In a step that decodes few tokens, the call's own kernel does the launches' work. Other steps
    run the statements in turn. All their buffers live through it.
  }];
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
}

def ScatterAddOp : StatementOp<"scatter_add",
    (ins Read<>:$updates, Read<>:$indices, Written<>:$out, SizeAttr:$batch, SizeAttr:$lookups,
         SizeAttr:$rows, SizeAttr:$width, UnitAttr:$accumulates),
    "$updates `at` $indices `->` $out", ["batch", "lookups", "rows", "width"]> {
  let description = "With `accumulates`, every microbatch but the first adds to what `out` holds.";
}

//===--- Transfers ---===//

class TransferOp<string mnemonic, dag own, list<string> fields, string mayStart,
                 string staging = "", list<Trait> traits = []>
    : StatementOp<mnemonic, !con((ins Read<>:$in, Written<>:$out), own),
                  "$in `->` $out " # staging, fields, [Transfer] # traits> {
  let extraClassDeclaration = [{
    Work work() { return {.kind = Work::Kind::Collective}; }
    Exchange exchange(const Mesh& mesh);
    bool mayStart() { return }] # mayStart # "; }";
}

defvar Group = (ins DenseI32ArrayAttr:$group);
defvar Staged = (ins Written<Optional<Buffer>>:$staging, CutAttr:$cut);
defvar IsSum = "getReduction() == Reduction::Sum";

def AllReduceOp : TransferOp<"all_reduce",
    !con(Group, (ins ReductionAttr:$reduction, SizeAttr:$count)),
    ["group", "reduction", "count"], IsSum>;

def AllGatherOp : TransferOp<"all_gather",
    !con(Group, Staged, (ins OptionalAttr<I64Attr>:$first, OptionalAttr<I64Attr>:$count)),
    ["group", "cut"], "true", "(`through` $staging^)?"> {
  let description = [{
    With `first` and `count` it moves only those elements of each piece, which `in` points at. They
    stay packed in `staging`, and also take their places in `out`.
  }];
}

def ReduceScatterOp : TransferOp<"reduce_scatter",
    !con(Group, Staged, (ins ReductionAttr:$reduction)),
    ["group", "reduction", "cut"], IsSum, "(`through` $staging^)?">;

def AllToAllOp : TransferOp<"all_to_all",
    !con(Group, (ins Written<Optional<Buffer>>:$in_staging, Written<Optional<Buffer>>:$out_staging,
                     CutAttr:$in_cut, CutAttr:$out_cut)),
    ["group", "in_cut", "out_cut"], "true",
    "(`packed_in` $in_staging^)? (`unpacked_from` $out_staging^)?", [AttrSizedOperandSegments]>;

def PermuteOp : TransferOp<"permute",
    !con(Group, (ins DenseI32ArrayAttr:$target, SizeAttr:$in_count, SizeAttr:$out_count)),
    ["group", "target", "in_count", "out_count"], "true">;

def SumStagesOp : TransferOp<"sum_stages", (ins DenseI64ArrayAttr:$stages, SizeAttr:$count),
    ["stages", "count"], "true"> {
  let summary = "Adds up what the ranks in one place of these stages hold under this label";
}

def StartOp : StatementOp<"start", (ins StreamAttr:$stream), "`on` $stream $region", [],
    [NoTerminator, SingleBlock, NoRegionArguments, RecursiveMemoryEffects]> {
  let summary = "A bucket of transfers sets off, once all earlier statements have ended";
  let description = "Its buffers are in use until it is waited for.";
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def WaitOp : StatementOp<"wait", (ins StreamAttr:$stream), "`on` $stream", [],
    [MemoryEffects<[MemWrite]>]> {
  let summary = "Later statements wait for the oldest start on the stream that none has waited for";
}

include "backend/step/convolution_ops.td"
include "backend/step/expert_ops.td"
include "backend/step/ring_ops.td"
include "backend/step/sequence_ops.td"
