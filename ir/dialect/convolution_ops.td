// Ops over windows that slide along one to three dimensions. Along each, tap t of window o is the
// input's element o * stride + t * dilation - pad, and is left out if there is no such element.
// A tensor's space is its own factors, flattened, so these attributes are all that knows its shape.

defvar WindowAttributes = (ins DenseI64ArrayAttr:$input_size, DenseI64ArrayAttr:$output_size,
                               DenseI64ArrayAttr:$kernel, DenseI64ArrayAttr:$strides,
                               DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$pads);

def ConvolutionOp : PrimitiveOp<"convolution", "Own", ["Lhs", "Rhs"],
                                !con((ins ConvolvedAttr:$gives), WindowAttributes),
                                [ProductOp, SummingOp], "$gives"> {
  let summary = "One of a convolution's output, input and weight, from the other two";
  let description = [{
    The operands are (input, weight), (output, weight) or (input, output). Each form is the
    transpose of the others, so `input` is a transposed convolution. Groups are the factors that all
    three tensors have. The batch is in the input and the output, the channels in the input and the
    weight, and the filters in the weight and the output.
  }];
}

def PoolOp : PrimitiveOp<"pool", "Own", ["Values", "Compared"],
                         !con((ins PoolingAttr:$pooling), WindowAttributes,
                              (ins UnitAttr:$adaptive, DefaultValuedAttr<F64Attr, "1">:$scale)),
                         [], "$pooling"> {
  let summary = "Each window's `max`, `argmax` or `sum`, or the transpose of one of those";
  let description = [{
    `argmax` is the place in the input's space of the first largest value, or of the last NaN.
    `spread` adds each window's value to all of its elements, and `maxspread` to the one that
    `argmax` finds in its second operand. `scale` multiplies what `sum` and `spread` give.
    With `adaptive`, window o of m over n elements goes from floor(o n / m) to ceil((o + 1) n / m).
  }];
}
