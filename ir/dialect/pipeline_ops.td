// Pipelines. One graph holds all stages, cut into pieces; see ir/dialect/pieces.h.

def PieceOp : Partita_Op<"piece"> {
  let summary = "The ops up to the next one are a chunk's `forward` or `backward`, or a stage's `finish`";
  let arguments = (ins StrAttr:$phase, I64Attr:$index);
  let assemblyFormat = "$phase $index attr-dict";
  let hasVerifier = 1;
}

class HandoverOp<string mnemonic> : Partita_Op<mnemonic, [Pure]> {
  let arguments = (ins Partita_Tensor:$input);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def SendOp : HandoverOp<"send"> {
  let summary = "Offers a value, in this op's held layout, to other stages";
}

def ReceiveOp : HandoverOp<"receive"> {
  let summary = "What the neighbouring chunk sent";
}

def StackOp : HandoverOp<"stack"> {
  let summary = "Every microbatch's value, along a new first dimension";
}

def SumStagesOp : Partita_Op<"sum_stages", [Pure]> {
  let summary = "The sum of what several stages sent. Each of them has such an op.";
  let arguments = (ins Variadic<Partita_Tensor>:$parts);
  let results = (outs Partita_Tensor:$result);
  let assemblyFormat = "`(` $parts `)` attr-dict `:` functional-type($parts, $result)";
  let hasVerifier = 1;
}
