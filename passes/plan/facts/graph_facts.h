#pragma once

// What the planner needs to know about a graph, read once into plain data.

#include "ir/analysis/routed_values.h"
#include "ir/dialect/annotations.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

// In place of a value's index: a constant or an iota, which each reader makes in its own layout.
constexpr int kMadeInPlace = -1;

// Of every buffer that the back end places.
constexpr int64_t kBufferAlignment = 256;

constexpr int kNoBlock = -1;
constexpr int kNoLayer = -1;

// Ascending. See units.h.
using UnitSet = std::vector<int>;

// Ops or values that every pipeline puts in the same chunks. In a folded graph each of them stands
// for several of the model's: one for each member.
struct Part {
  enum class Kind {
    Resident,  // In the chunks of its units.
    // A result goes from its first unit to its last. These are the chunks that send it, those that
    // receive it, and those that do both.
    Leaving,
    Arriving,
    Relayed,
    Tied,  // On the stages of its units, if they are several.
  };

  Kind kind = Kind::Resident;
  std::vector<UnitSet> members;

  auto operator<=>(const Part&) const = default;
};

constexpr int kEverywhere = 0;  // The part that all stages have.
constexpr int kNoPart = -1;

struct ValueParts {
  int home = kNoPart, leaving = kNoPart, arriving = kNoPart, relayed = kNoPart, tied = kNoPart;
};

struct Use {
  int op = 0;
  int operand = 0;
};

struct ValueFacts {
  enum class Kind { Input, Parameter, Result };

  mlir::Operation* op = nullptr;
  Kind kind = Kind::Result;
  std::string name;
  Shape shape;
  int64_t elementBytes = 0;
  std::vector<int> classes;  // One a dimension.
  int producer = -1;         // For a result.
  std::vector<Use> uses;     // In order. An op that reads it twice in the same way counts once.
  bool isOutput = false;
  bool dependsOnInputs = false;
  bool dependsOnParameters = false;
  // A small value that many ops read beside larger ones: a mask, or rotary angles.
  bool isSideTable = false;
  std::optional<ir::RoutedValue> routed;  // If it is stored as rows.
  double narrowBytes = 0;  // For each element of a weight that stays narrow, with its scale.
  ValueParts parts;
  int tiedTo = -1;  // In a folded graph, the earlier value whose choice it shares.

  // The rest are for training.
  bool hasGradient = false;
  bool isLogits = false;
  int64_t chunks = 1;           // Of a loss. A step holds one of them at a time.
  bool isRemade = false;        // Each of those is made again for its gradient.
  int64_t equalParameters = 1;  // Of a trained one: how many have its shape, with itself.
  std::optional<Use> mainUse;   // Of a parameter: the one that its layouts follow.

  bool isTrained() const { return kind == Kind::Parameter && hasGradient; }
  // What each element takes of a buffer or a move, if it would take `wide` bytes in its own type.
  double bytesInPlaceOf(int64_t wide) const {
    return narrowBytes == 0
               ? static_cast<double>(wide)
               : narrowBytes * static_cast<double>(wide) / static_cast<double>(elementBytes);
  }
  // What a slice with this shape takes room for.
  int64_t storedElementsAt(const Shape& slice) const {
    return routed ? routed->mostElementsAt(slice) : elementCount(slice);
  }
};

// What an op says of its kernel. See trial_step.h for what the back end makes of it.
struct KernelFacts {
  ir::KernelKind kind = ir::KernelKind::Pointwise;
  bool isHalf = false;
  bool mayPadRows = false;  // Nothing but the runtime or the loss reads its result.
  Shape statisticBytes;     // Of each number a row that a split normalisation combines.
  double narrowBytes = 0;   // Those of the weight that a product reads.

  bool isLibraryCall() const {
    return kind == ir::KernelKind::Product || kind == ir::KernelKind::Own;
  }
  auto operator<=>(const KernelFacts&) const = default;
};

// What its gradient rule reads and gives. All is empty if the step works no gradient out.
struct GradientFacts {
  enum class Gift { None, Upstream, SumOfBroadcast, Other };

  std::vector<Gift> gifts;  // By operand, as is the next.
  std::vector<bool> readsOperand;
  bool readsResult = false;
  // For each of the op's further results: its width, and the first's elements for each of its own.
  std::vector<std::pair<int64_t, int64_t>> savedResults;
  Shape statisticBytes;

  bool exists() const { return !gifts.empty(); }
  bool reads(size_t operand) const { return exists() && readsOperand[operand]; }
  bool gives(size_t operand) const { return exists() && gifts[operand] != Gift::None; }
  bool passesOn(size_t operand) const { return exists() && gifts[operand] == Gift::Upstream; }
  auto operator<=>(const GradientFacts&) const = default;
};

// Of an op that works only on the pairs of an expert and a token that chose it.
struct PairFacts {
  ir::Factors experts, tokens;
  int64_t slots = 1;

  // `sizes` has one for each of the op's factors.
  Routing routingAt(const Shape& sizes) const {
    return {elementCount(ir::pick(sizes, tokens)), slots, elementCount(ir::pick(sizes, experts))};
  }
  ir::Factors all() const { return ir::joined(experts, tokens); }
  bool areIn(const ir::Factors& tensor) const { return ir::without(all(), tensor).empty(); }
  auto operator<=>(const PairFacts&) const = default;
};

struct OpFacts {
  mlir::Operation* op = nullptr;
  std::string name;  // Unique.
  std::string kind;
  ir::FactorRule rule;
  ir::DeclaredDims declared;
  std::vector<int> classes;   // One a factor.
  std::vector<int> operands;  // Values, or kMadeInPlace.
  int result = 0;
  std::vector<std::string> parameters;  // Read directly, or through copies and casts.
  ir::Factors normalized;               // Splitting these makes ranks combine statistics.
  KernelFacts kernel;
  GradientFacts gradient;
  int type = 0;  // Equal for ops that do the same work, and so have the same strategies.
  int block = kNoBlock;
  int part = kNoPart;
  int tiedTo = -1;  // In a folded graph, the earlier op whose choice it shares.
  std::optional<PairFacts> pairs;
  int expertLayer = kNoLayer;
  int64_t chunks = 1;  // It runs once for each chunk of a loss, on that share of its rows.

  bool isGroupedDot() const { return llvm::isa<ir::GroupedDotOp>(op); }
  bool canSplit(int factor) const { return rule.kinds[factor] != ir::FactorKind::Whole; }
  // Whether an earlier operand is the same value, read in the same way.
  bool repeats(size_t operand) const;
};

// See ir::DimensionClasses.
struct ClassFacts {
  int64_t size = 1;
  bool isCut = false;        // By a slice or a concat.
  bool isEverWhole = false;  // Some op cannot split it.
};

// The ops that routed values join, with those that only prepare their weights. They are split
// alike, or else a routed value would have to be spread out.
struct ExpertLayer {
  std::vector<int> ops;  // Ascending.
  // Classes, outermost first. The inner width is that between the first products and the last.
  std::vector<int> experts, tokens, inner;
};

struct GraphFacts {
  std::vector<OpFacts> ops;
  std::vector<ValueFacts> values;
  std::vector<ClassFacts> classes;
  std::vector<int> batch;                             // Its classes, outermost first.
  std::vector<std::pair<ir::OutputOp, int>> outputs;  // With their values, or kMadeInPlace.
  int64_t constantBytes = 0;
  int64_t rows = 0;  // Of the whole batch; 0 if it cannot be cut into microbatches.
  std::vector<Part> parts;
  std::vector<ExpertLayer> expertLayers;

  int64_t sizeOf(const std::vector<int>& someClasses) const;
};

GraphFacts gatherFacts(mlir::ModuleOp graph, const std::optional<TrainingJob>& job);
// What matches the ops with those of a strategy file.
std::vector<PlannedOp> keysOf(const GraphFacts& graph);
// Parts of gathering them.
void findExpertLayers(GraphFacts& facts);
void addGradientFacts(mlir::ModuleOp graph, const TrainingJob& job, GraphFacts& facts);

}  // namespace partita::passes
