// The calls of expert layers. runtime/core/expert_calls.h says what their sizes mean.

def TopKOp : StatementOp<"top_k",
    (ins Read<>:$in, Written<>:$out, SizeAttr:$rows, SizeAttr:$width, SizeAttr:$count),
    "$in `->` $out", ["rows", "width", "count"]>;

// `experts` are this rank's, of `all_experts`.
class RoutedCallOp<string mnemonic, dag own, string format, list<string> fields = []>
    : StatementOp<mnemonic,
        !con(own, (ins SizeAttr:$tokens, SizeAttr:$slots, SizeAttr:$experts, I64Attr:$all_experts)),
        format, ["tokens", "slots", "experts", "all_experts"] # fields>;

def RouteOp : RoutedCallOp<"route", (ins Read<>:$choices, Written<>:$table), "$choices `->` $table">;

class RowMoveOp<string mnemonic> : RoutedCallOp<mnemonic,
    (ins Read<>:$table, Read<>:$in, Written<>:$out, SizeAttr:$width, SizeAttr:$expert_stride,
         SizeAttr:$token_stride),
    "$in `by` $table `->` $out", ["width", "expert_stride", "token_stride"]>;

def DispatchOp : RowMoveOp<"dispatch">;
def CombineOp : RowMoveOp<"combine">;

def GroupedMatmulOp : RoutedCallOp<"grouped_matmul",
    (ins Read<>:$table, Read<>:$a, Read<>:$b, Written<>:$out, SizeAttr:$n, SizeAttr:$k,
         SizeAttr:$pitch_a, SizeAttr:$pitch_b, SizeAttr:$pitch_out, SizeAttr:$expert_stride,
         OptionalAttr<NarrowAttr>:$narrow_b,
         UnitAttr:$gives_weights, UnitAttr:$transpose_b, UnitAttr:$accumulates, UnitAttr:$adds),
    "$a `,` $b `by` $table `->` $out",
    ["n", "k", "pitch_a", "pitch_b", "pitch_out", "expert_stride"]> {
  let description = [{
    With `accumulates`, every microbatch but the first adds to what `out` holds. With `adds`, all do.
  }];
}
