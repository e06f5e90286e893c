// Expert layers. No token is dropped. Types have an entry for every expert and token, but a rank
// stores and computes only the chosen pairs: see ir/analysis/routed_values.h.

def TopKOp : PrimitiveOp<"top_k", "Own", ["Scores"], (ins UnitAttr:$smallest)> {
  let summary = "The indices of the largest scores, largest first, along the operand's own factors";
  let description = [{
    The result's own factors count them. NaN beats every number, and the lower index wins a tie.
    With `smallest` they are those of the smallest, smallest first, and NaN comes last.
  }];
}

class RoutedOp<string mnemonic, list<string> names, list<Trait> traits, dag own = (ins)>
    : PrimitiveOp<mnemonic, "Own", names # ["Choices"], !con((ins StrAttr:$axes), own),
                  [RoutingOp, AxesOp] # traits>;

def DispatchOp : RoutedOp<"dispatch", ["Values"], [CheapOp]> {
  let summary = "The values at each chosen pair, and 0 at the others";
  let description = "The values have the tokens, the experts or both. The result has both.";
}

def CombineOp : RoutedOp<"combine", ["Rows"], [SummingOp]> {
  let summary = "Sums the chosen pairs over the experts or the tokens, if the result lacks them";
}

def GroupedDotOp : RoutedOp<"grouped_dot", ["Lhs", "Rhs"], [ProductOp, SummingOp],
                            (ins UnitAttr:$gives_weights)> {
  let summary = "A dot in which only the chosen pairs count";
  let description = [{
    `rhs` is the weights, which have the experts and no tokens; with `gives_weights` the result is.
    The other two tensors have the tokens. An operand without the experts is dispatched, and such a
    result is combined.
  }];
}
