#pragma once

// The planner has no rules of its own for what fuses, is stored or is overwritten. It compiles the
// folded model for one device, and reads them off that step.

#include <map>

#include "backend/graph/work.h"
#include "passes/plan/facts/fold.h"

namespace partita::passes {

// An amount of the trial step, which shrinks as the slices of some of the op's tensors do.
struct Scaled {
  double perElement = 0;
  std::vector<ir::Factors> tensors;
  bool isRouted = false;  // Only the rows count, among all the pairs that the tensors have.

  // `sizes` has one for each of the op's factors. `rowShare` of the pairs are rows.
  double at(const Shape& sizes, double rowShare = 1) const;
  auto operator<=>(const Scaled&) const = default;
};

// The product of a dot, or one of the two of its gradient.
struct ProductShape {
  ir::Factors lhs, rhs, result;
  // Above 1, the launch is that many times as wide, as it also serves other dots of the same lhs.
  double width = 1;
  bool widensSum = false;  // It is that many times as deep instead, and adds up those dots' parts.

  auto operator<=>(const ProductShape&) const = default;
};

// The product of a grouped dot, or one of the two of its gradient.
struct GroupedShape {
  ir::Factors columns, depth;  // The n and k of backend::GroupedSizes.
  bool givesWeights = false;
  bool isWide = false;  // Its result is f32.

  auto operator<=>(const GroupedShape&) const = default;
};

struct TrialLaunch {
  backend::Work::Kind kind = backend::Work::Kind::Kernel;
  bool isHalf = false;
  Scaled read, written;  // Bytes.
  Scaled instructions;
  std::optional<ProductShape> product;
  // Of a product that is none of those, as in attention that is decomposed: its m, n and k.
  Scaled rows;
  int64_t columns = 0, depth = 0;
  std::optional<GroupedShape> grouped;

  auto operator<=>(const TrialLaunch&) const = default;
};

// What a step does more if a collective comes between two ops that would have shared a launch.
struct Unfusing {
  int launches = 0;
  int passesBefore = 0, passesAfter = 0;  // Over the value, as it lies on each side.

  auto operator<=>(const Unfusing&) const = default;
};

struct TrialPass {
  std::vector<TrialLaunch> launches;
  std::vector<Scaled> scratch;  // The bytes of each buffer that is no value's or gradient's.

  auto operator<=>(const TrialPass&) const = default;
};

// What an op gives one operand's gradient.
struct TrialPart {
  bool isStored = false;
  bool overwrites = false;  // It takes the memory of something that its kernel reads.
  Unfusing unfusing;
  int lead = 0;  // Its kernel has moved ahead of the gradients of so many later ops.
};

struct TrialOp {
  TrialPass forward, backward;  // Computing the op again belongs to the second.
  int form = 0;                 // Equal for ops of one type whose passes are equal.

  bool isStored = false, isStoredAgain = false;  // Its result, in each pass.
  bool isStoredTwice = false;  // Its forward kernel also makes the copy that is computed again.
  Unfusing unfusing;           // Of its result.
  // For each element of its result: the copies of operands that its library call and that of its
  // gradient both read.
  double copiedBytes = 0;
  std::vector<TrialPart> parts;  // By operand.

  // Whether its gradient is cuDNN's, on a GPU.
  bool needsWorkspace() const {
    return llvm::any_of(backward.launches, [](const TrialLaunch& launch) {
      return launch.kind == backend::Work::Kind::AttentionGradient && launch.isHalf;
    });
  }
  const TrialPass& in(Phase phase) const { return phase == Phase::Forward ? forward : backward; }
};

// The trial steps of one model, each built when it is first needed.
class TrialSteps {
 public:
  // `folding` is that of `model`, which holds the facts of `graph`. All three must outlive this.
  TrialSteps(mlir::ModuleOp graph, const GraphFacts& model, const Folding& folding,
             std::optional<TrainingJob> job);

  // One for each op of `view`, which is the model, folded or not.
  std::vector<const TrialOp*> opsOf(const GraphFacts& view, Recompute recompute, bool isForGpus);

 private:
  mlir::OwningOpRef<mlir::ModuleOp> foldedGraph() const;
  std::vector<TrialOp> build(Recompute recompute, bool isForGpus);

  mlir::ModuleOp graph_;
  const GraphFacts& folded_;
  std::optional<TrainingJob> job_;
  llvm::DenseMap<mlir::Operation*, int> images_;
  std::map<std::pair<Recompute, bool>, std::vector<TrialOp>> steps_;
  std::map<std::tuple<int, TrialPass, TrialPass>, int> forms_;
};

}  // namespace partita::passes
