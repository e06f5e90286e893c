// Recurrent layers. ir/ops/recurrent.cc has each cell's formula.

defvar RecurrentAttributes = (ins StrAttr:$axes, StrAttr:$cell, UnitAttr:$reverse);

def RecurrentOp
    : PrimitiveOp<"recurrent", "Own", ["Projections", "Weights", "Initial", "Bias"],
                  RecurrentAttributes, [ProductOp, AxesOp, DeclareOpInterfaceMethods<SavingOp>]> {
  let summary = "The state of a `cell` after each step along `axes`; the bias is optional";
  let description = [{
    At each step the cell takes the projections of its input, the product of the weights with its
    last output, and its last state. The output is the state, or the first half of an LSTM's.
    Only a GRU has the bias, which is added to the product.

    In a training step it also gives what its gradient reads of each step: the last output, the
    gates and, but for a plain cell, one more value.
  }];
  let results = (outs Partita_Tensor:$result, Variadic<Partita_Tensor>:$saved);
  let extraClassDeclaration = namedOperands # [{
    operator ::mlir::Value() { return getResult(); }
  }];
}

def RecurrentGradientOp
    : PrimitiveOp<"recurrent_gradient", "Own", ["Gates", "Weights", "Upstream", "Kept", "Previous"],
                  RecurrentAttributes, [AxesOp, TrainingOp]> {
  let summary = "The gradients of a recurrent op's projections, initial state and products";
  let description = [{
    All but the weights and the upstream gradient are what the recurrent op saved. Only a GRU's
    products have a gradient of their own; the other cells' is that of the projections.
  }];
  let results = (outs Partita_Tensor:$of_projections, Partita_Tensor:$of_initial,
                      Optional<Partita_Tensor>:$of_products);
}
