#pragma once

// The enumerations of the API. Partita's own sources use the same ones, so each is defined once.
// A later release may add values at their ends.

namespace partita::v1 {

// Bool is a byte that holds 0 or 1. Models compute in Bool, I32, I64, F16, BF16 and F32.
enum class ElementType {
  Bool,
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3,
  F8E5M2
};

// What the blocks' products multiply in: the same type as all else, or FP8.
enum class Products { Same, Fp8 };

enum class Target { Cpu, Cuda };

// What frozen weights are rounded to, and stay in.
enum class Quantization { None, Int8, Int4, Fp8 };

// What happens to an op that nobody gave a strategy.
enum class Mode { Auto, SemiAuto, DataParallel };

// Where an op's strategy came from.
enum class StrategySource { User, Checkpoint, Search, Default };

// Where a pipeline is cut.
enum class Segment { Cost, Layer, Uniform };

// The order of a pipeline's training work. ZeroBubble puts off the weights' gradients, and fills
// idle time with them.
enum class ScheduleKind { OneForwardOneBackward, ZeroBubble };

// How attention works over a split sequence: it gathers the keys and values, trades the split for
// one of the heads, or passes the keys and values round.
enum class ContextAttention { Gather, Heads, Ring };

// Output takes the model's own scalar output as the loss.
enum class Loss { Mse, CrossEntropy, CausalLm, Output };
// With None, a run takes the inputs and "labels", and changes nothing. It returns "loss", and
// "gradient/NAME" for each trained parameter and each floating input.
enum class Optimizer { Sgd, AdamW, None };
enum class Recompute { None, Selective, Full };

}  // namespace partita::v1
