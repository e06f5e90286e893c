#pragma once

// What a step does with each value, whatever the strategies: the buffers that hold it and its
// gradient, and the moves between them. The search and the printed plan price the same charges.

#include <memory>
#include <unordered_map>

#include "llvm/ADT/Hashing.h"

#include "passes/plan/facts/trial_step.h"
#include "strategy/cost/cost_model.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

// A layout that follows from one choice.
struct Place {
  enum class Kind {
    Made,       // An op's result, which may be partial.
    Result,     // The same, reduced.
    Read,       // An op's operand.
    Part,       // The gradient that an op gives an operand.
    Held,       // A value.
    Optimizer,  // A parameter's gradient, master and moments.
  };

  Kind kind = Kind::Held;
  int index = 0;  // Of the op, or for the last two of the value.
  int operand = 0;

  bool isOfOp() const { return kind < Kind::Held; }
  bool operator==(const Place&) const = default;
};

// How a collective travels on the side stream. With no share, it does not.
struct Overlap {
  double share = 0;          // Of all the bytes that travel in buckets with it.
  double windowSeconds = 0;  // Of the kernels that can hide it, if one device ran them all.
  double fixedShare = 0;     // Of that time: their launches, which more devices do not shorten.
};

struct Beside;

// What a cost is part of. The last is paid once a step, and the others for each microbatch.
enum class Account {
  Forward,
  Backward,
  Weights,  // The weights' gradients, which a zero-bubble schedule puts off.
  Split,    // What putting them off adds to them.
  Message,  // Between stages.
  Update,
};
constexpr int kAccounts = 6;

struct Charge {
  enum class Kind {
    Buffer,    // Memory in the layout of `place`.
    Pass,      // A kernel that runs over such memory.
    Send,      // A reshard from `place` to `other`,
    Fetch,     // and one the other way.
    Message,   // To the next stage, or the one before.
    StageSum,  // Of a tied weight's gradients.
  };
  // How many of its kind a stage has at once.
  enum class Holding {
    Passing,   // One, whatever the number of blocks.
    Kept,      // One for each block, to the end of the step.
    Saved,     // One for each block and each microbatch between its two passes.
    Returned,  // One for each microbatch whose gradient has arrived.
    Earlier,   // Without stages, one for each block before the last that its part stands for.
    Received,  // One for each microbatch that has its message but is not Saved.
    Sent,      // One for each message that has yet to leave.
    SavedForWeights,  // As Saved, but until the weights' gradients are made.
    Deferred,  // One for each block and each microbatch whose weights' gradients are put off.
  };
  static constexpr int kHoldings = 9;
  // Gathered: a slice is larger in `place` than as the value is held.
  enum class When { Always, IfGathered, UnlessGathered };
  // Whether a GPU may pad its rows. One that is a dense copy of such rows exists only if it does.
  enum class Padding { None, Possible, CopyOfPadded };
  // Which layouts of a reshard take memory that no buffer counts.
  enum class Keeps { Sources, Targets, Between };

  Kind kind = Kind::Buffer;
  Place place;
  std::optional<Place> other;  // With a condition or a twin, a buffer or a pass has one too.
  int64_t elementBytes = 0;
  int begin = 0, end = 0;  // The moments at which it takes memory.
  Phase phase = Phase::Forward;
  int64_t MemoryUse::* memory = &MemoryUse::staging;
  Keeps keeps = Keeps::Targets;
  When when = When::Always;

  // The charge is void if `place` has this layout, as another then does its work.
  std::optional<Place> twin;
  // The twin is another reader's. A term joins only two choices, so the search then prices the way
  // to the twin in place of the way to `other`.
  bool hasSibling = false;
  // How many readers are expected to take one copy; or of a buffer, how many elements share one.
  int64_t sharers = 1;
  Unfusing unfusing;           // If the reshard has a collective.
  bool slicesInPlace = false;  // Its reader can take a last slice where it lies.
  Overlap overlap;
  std::shared_ptr<const Beside> beside;  // The products that can hide an activation's move.
  double launches = 1;                   // Of a pass.
  Padding padding = Padding::None;
  bool isRepeat = false;  // In the backward pass, of a result that is computed again.
  int part = kNoPart;
  Holding holding = Holding::Passing;
  Account account = Account::Forward;
  int form = 0;  // Equal for charges that come to the same amounts in the same layouts.

  bool isBetweenStages() const { return kind == Kind::Message || kind == Kind::StageSum; }
  bool isMove() const { return kind == Kind::Send || kind == Kind::Fetch; }
};

// A moment is an op's turn, its gradient's turn, or a parameter's update, in the order of time.
struct StepCharges {
  std::optional<TrainingJob> job;
  int64_t microbatches = 1;
  bool isPipelined = false, putsOffWeights = false;
  int moments = 1;
  std::vector<std::vector<Charge>> charges;  // By value.
  std::vector<bool> isRecomputed, isSaved;   // By op.
  std::vector<const TrialOp*> trial;         // By op.

  // The op whose library's workspace the others share, as the first of them to run; or -1.
  int workspaceOp() const {
    int op = static_cast<int>(trial.size()) - 1;
    while (op >= 0 && !trial[op]->needsWorkspace()) --op;
    return op;
  }
  // The first moment after the forward pass.
  int turn() const { return std::max<int>(isSaved.size(), 1); }
  int backwardMomentOf(int op) const { return 2 * static_cast<int>(isSaved.size()) - 1 - op; }
  int64_t timesOf(Phase phase) const { return phase == Phase::Update ? 1 : microbatches; }
  // Whether the passes are tasks in a loop, so that gradients are added up in f32.
  bool loops() const { return microbatches > 1 || isPipelined; }
};

// Of the pipeline, only its microbatches and whether it has stages count.
StepCharges inferenceStep(const GraphFacts& graph, std::vector<const TrialOp*> trial,
                          const Pipeline& pipeline);
// The job's ZeRO stage and recomputation are settled. `model` prices one device's kernels.
StepCharges trainingStep(const GraphFacts& graph, std::vector<const TrialOp*> trial,
                         const TrainingJob& job, const Pipeline& pipeline, bool overlaps,
                         const CostModel& model);

// Of a trained parameter's master and moments, and of its gradient as it waits for the update.
int64_t optimizerBytesOf(const ValueFacts& parameter, const TrainingJob& job);
int64_t gradientBytesOf(const ValueFacts& parameter, const StepCharges& step);

// Numbers the forms of charges, alike for all the steps that it is given.
class Forms {
 public:
  void number(const GraphFacts& graph, StepCharges& step);

 private:
  struct Hash {
    size_t operator()(const Shape& key) const { return llvm::hash_combine_range(key); }
  };

  std::unordered_map<Shape, int, Hash> numbers_;
};

// Parts of the two steps.
Place readOf(const Use& use);
Charge heldBuffer(const GraphFacts& graph, int value, const StepCharges& step);
Charge sendToHeld(const GraphFacts& graph, int value, const StepCharges& step);
Charge fetchFor(const GraphFacts& graph, int value, size_t use, const StepCharges& step);
// The ops of an expert layer read their tokens and their choices alike, and share each reshard.
void shareAmongExperts(const GraphFacts& graph, std::vector<Charge>& charges);
// The last: gives each charge its part and holding, and adds those between stages.
void spreadOverStages(const GraphFacts& graph, StepCharges& step);

}  // namespace partita::passes
