// Convolutions and pools. runtime/core/convolution_calls.h says what their sizes mean.

class WindowCallOp<string mnemonic, dag own, string format, list<string> fields>
    : StatementOp<mnemonic,
        !con(own, (ins DenseI64ArrayAttr:$input_size, DenseI64ArrayAttr:$output_size,
                       DenseI64ArrayAttr:$kernel, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$pads)),
        format, fields> {
  let hasVerifier = 1;
}

def ConvolutionOp : WindowCallOp<"convolution",
    (ins ConvolvedAttr:$gives, Read<>:$a, Read<>:$b, Written<>:$out,
         SizeAttr:$batch, SizeAttr:$groups, SizeAttr:$channels, SizeAttr:$filters,
         UnitAttr:$weight_channels_last, UnitAttr:$accumulates),
    "$gives $a `,` $b `->` $out", ["batch", "groups", "channels", "filters"]> {
  let description = "With `accumulates`, every microbatch but the first adds to what `out` holds.";
}

def PoolOp : WindowCallOp<"pool",
    (ins PoolingAttr:$pooling, Read<>:$in, Read<Optional<Buffer>>:$compared, Written<>:$out,
         SizeAttr:$outer, SizeAttr:$inner, UnitAttr:$adaptive,
         DefaultValuedAttr<F32Attr, "1">:$scale),
    "$pooling $in (`by` $compared^)? `->` $out", ["outer", "inner"]>;
