// Every pass over a graph, with its flag in partita-opt and its options. Each has a file of its own.

include "passes/pass_kinds.td"

// normalize/. Each is right for any graph, but finds the most in one that is refined and simplified.

def MarkPinnedOps : BeforePlanning<"mark-pinned-ops", "Protect the ops that the model pins by name">;
def RefineDimensions
    : BeforePlanning<"refine-dimensions", "Cut dimensions into factors, so that reshapes vanish">;
def Simplify
    : BeforePlanning<"simplify", "Absorb copies, and remove identities, repeats and dead ops">;
def SliceGathers
    : BeforePlanning<"slice-gathers", "Check known indices, and make evenly spaced ones a slice">;
def FoldConstants : BeforePlanning<"fold-constants", "Compute small constant subgraphs">;
def RecognizeActivations
    : BeforePlanning<"recognize-activations", "Find GELU and SiLU among primitives">;
def RecognizeNorms : BeforePlanning<"recognize-norms", "Find layer and RMS norms among primitives">;
def RecognizeSoftmax : BeforePlanning<"recognize-softmax", "Find softmax among primitives">;
def RecognizeAttention : BeforePlanning<"recognize-attention", "Find attention among primitives">;
def FindCausality
    : BeforePlanning<"find-causality", "Make causal and sliding masks attributes of attention">;
def SetPrecision
    : BeforePlanning<"set-precision", "Give parameters and activations the compute type"> {
  let options = [Choice<"dtype", "DType", "F32", "The compute type">];
}
def DecomposeAttention : BeforePlanning<"decompose-attention", "Replace attention by primitives">;
def FindBlocks
    : BeforePlanning<"find-blocks", "Find the stacks of repeated blocks, and line their ops up">;
def QuantizeWeights
    : BeforePlanning<"quantize-weights", "Mark the frozen weights of products as narrow"> {
  let options = [Choice<"format", "NarrowFormat", "None", "That of the blocks' weights">];
}
def MarkFp8Products
    : BeforePlanning<"mark-fp8-products", "Mark the blocks' products as multiplying in FP8">;
def NameOps : BeforePlanning<"name-ops", "Give every op a name of its own">;

// pipeline/

def CutIntoChunks : AfterPlanning<"cut", "Sort the ops into a pipeline's forward pieces">;

// autodiff/

def AttachLoss : BeforePlanning<"attach-loss", "Replace the outputs by each element's loss"> {
  let options = [
    Choice<"loss", "Loss", "Mse", "What compares the output with the labels">,
    Option<"lossOutput", "loss-output", "std::string", "", "By default the first">,
    ListOption<"frozen", "freeze", "std::string", "Globs of parameters that are not trained">,
    ListOption<"trainable", "trainable", "std::string", "Globs of the only ones that are">,
  ];
}

def Train : AfterPlanning<"train", "Add the backward pass, the microbatches and the optimizer"> {
  let options = [
    Choice<"loss", "Loss", "Mse", "The one that was attached">,
    Choice<"optimizer", "Optimizer", "AdamW", "With none, the gradients are outputs">,
    Choice<"recompute", "Recompute", "None", "What is not saved">,
    Option<"zero", "zero", "int", "0", "From 2 on, gradients are split after each microbatch">,
    Count<"microbatches", "microbatches", 0, "By default those of the graph's pipeline">,
    Count<"lossChunks", "loss-chunks", 1, "The logits are made in so many runs of rows">,
  ];
}

def Infer : AfterPlanning<"infer", "Add a plan's stages and microbatches, for inference">;

// generate/

def Resize : AnyTime<"resize", "Change a generation step's sizes, and keep its layouts"> {
  let options = [
    Count<"tokens", "tokens", 1, "Of all the sequences together">,
    Count<"sequences", "sequences", 1, "In the batch">,
    Count<"listedPages", "listed-pages", 1, "Of all the sequences together">,
    Count<"cachePages", "cache-pages", 1, "Of each cache">,
  ];
}

def PackBatch
    : AfterPlanning<"pack-batch", "Give a generation step at its limits one input for its batch">;

// partition/

def DecomposeComposites
    : AfterPlanning<"decompose-composites", "Turn composites but attention into primitives">;
def CastToFp8
    : AfterPlanning<"cast-to-fp8", "Scale and round the operands of the marked products">;
def InsertReshards
    : AfterPlanning<"insert-reshards", "Give each value a layout, and make its changes explicit">;
def LowerReshards : AnyTime<"lower-reshards", "Turn reshards into local slices and collectives">;
def VerifyPieces : AnyTime<"verify-pieces", "Refuse an op that reads what its stage does not have">;
