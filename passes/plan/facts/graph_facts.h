#pragma once

// What the planner needs to know about a graph, read once into plain data.

#include "ir/dialect/annotations.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

// In place of a value's index: a constant or an iota, which each reader makes in its own layout.
constexpr int kMadeInPlace = -1;

// Of every buffer that the back end places.
constexpr int64_t kBufferAlignment = 256;

constexpr int kNoBlock = -1;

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
  ValueParts parts;
  int tiedTo = -1;  // In a folded graph, the earlier value whose choice it shares.

  // The rest are for training.
  bool hasGradient = false;
  bool isLogits = false;
  std::optional<Use> mainUse;  // Of a parameter: the one that its layouts follow.

  bool isTrained() const { return kind == Kind::Parameter && hasGradient; }
};

// How the back end is expected to run an op.
struct KernelFacts {
  enum class Kind { Pointwise, Rowwise, Lookup, Product, Attention };

  Kind kind = Kind::Pointwise;
  int launches = 1;  // 0 if it joins another op's kernel.
  Shape readBytes;   // For an element of each operand; 0 if that never goes through memory.
  int64_t writtenBytes = 0;
  bool isHalf = false;
  bool mayPadRows = false;  // Nothing but the runtime or the loss reads its result.
  Shape statisticBytes;     // Of each number a row that a split normalisation combines.

  // Of its gradient's kernels.
  bool readsUpstream = false;        // From memory.
  int extraUpstreams = 0;            // Parts of the result's gradient to add to the first.
  std::vector<bool> storesGradient;  // By operand.

  bool isLibraryCall() const { return kind == Kind::Product || kind == Kind::Attention; }
  auto operator<=>(const KernelFacts&) const = default;
};

// The same for its gradient, in bytes for an element. All is empty if the step works none out.
struct GradientFacts {
  int64_t upstreamBytes = 0;
  bool readsResult = false;
  bool passesOn = false;  // An operand as large as the result gets the result's gradient itself.
  Shape readBytes;        // By operand; 0 if it is not read,
  Shape writtenBytes;     // or if it gets no gradient.
  Shape statisticBytes;

  bool exists() const { return upstreamBytes > 0; }
  bool reads(size_t operand) const { return exists() && readBytes[operand] > 0; }
  bool gives(size_t operand) const { return exists() && writtenBytes[operand] > 0; }
  auto operator<=>(const GradientFacts&) const = default;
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
  int type = 0;  // Equal for ops that have the same strategies at the same costs.
  int block = kNoBlock;
  int part = kNoPart;
  int tiedTo = -1;  // In a folded graph, the earlier op whose choice it shares.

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

struct GraphFacts {
  std::vector<OpFacts> ops;
  std::vector<ValueFacts> values;
  std::vector<ClassFacts> classes;
  std::vector<int> batch;                             // Its classes, outermost first.
  std::vector<std::pair<ir::OutputOp, int>> outputs;  // With their values, or kMadeInPlace.
  int64_t constantBytes = 0;
  int64_t rows = 0;  // Of the whole batch; 0 if it cannot be cut into microbatches.
  std::vector<Part> parts;
};

GraphFacts gatherFacts(mlir::ModuleOp graph, const std::optional<TrainingJob>& job);
// What matches the ops with those of a strategy file.
std::vector<PlannedOp> keysOf(const GraphFacts& graph);
// A part of gathering them.
void addGradientFacts(mlir::ModuleOp graph, const TrainingJob& job, GraphFacts& facts);

}  // namespace partita::passes
