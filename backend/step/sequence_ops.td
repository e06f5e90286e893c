// Recurrent layers, sorts and scatters. Their headers in runtime/kernels say what the sizes mean.

class RecurrentCallOp<string mnemonic, dag own, string format> : StatementOp<mnemonic,
    !con(own, (ins Written<>:$scratch, StrAttr:$cell, SizeAttr:$batch, SizeAttr:$steps,
                   SizeAttr:$hidden, UnitAttr:$reverse, UnitAttr:$batch_major)),
    format # " `scratch` $scratch", ["cell", "batch", "steps", "hidden"],
    [AttrSizedOperandSegments]>;

def RecurrentOp : RecurrentCallOp<"recurrent",
    (ins Read<>:$projections, Read<>:$weights, Read<>:$initial, Read<Optional<Buffer>>:$bias,
         Written<>:$out, Written<Optional<Buffer>>:$previous, Written<Optional<Buffer>>:$gates,
         Written<Optional<Buffer>>:$kept),
    "$projections `,` $weights `,` $initial (`bias` $bias^)? `->` $out " #
    "(`previous` $previous^)? (`gates` $gates^)? (`kept` $kept^)?">;

def RecurrentGradientOp : RecurrentCallOp<"recurrent_gradient",
    (ins Read<>:$gates, Read<>:$weights, Read<>:$out_gradient, Read<Optional<Buffer>>:$kept,
         Read<Optional<Buffer>>:$previous, Written<>:$projections_gradient,
         Written<>:$initial_gradient, Written<Optional<Buffer>>:$products_gradient),
    "$gates `,` $weights `,` $out_gradient (`kept` $kept^)? (`previous` $previous^)? " #
    "`->` $projections_gradient `,` $initial_gradient (`products` $products_gradient^)?">;

def SortOp : StatementOp<"sort",
    (ins Read<>:$in, Written<>:$out, Written<>:$scratch, SizeAttr:$rows, SizeAttr:$width,
         SizeAttr:$count, UnitAttr:$ascending),
    "$in `->` $out `scratch` $scratch", ["rows", "width", "count"]>;

def ScatterOp : StatementOp<"scatter",
    (ins Read<>:$updates, Read<>:$indices, Written<>:$out, ReductionAttr:$reduction,
         SizeAttr:$batch, SizeAttr:$lookups, SizeAttr:$rows, SizeAttr:$width),
    "$updates `at` $indices `->` $out", ["reduction", "batch", "lookups", "rows", "width"]>;
