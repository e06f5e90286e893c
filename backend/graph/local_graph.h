#pragma once

// A partitioned graph as one rank sees it. Unlike the dialect's types, which hold the largest
// slice, its shapes are each rank's own, and it says which values lie in memory.

#include <deque>
#include <map>

#include "backend/graph/generation.h"
#include "backend/graph/size.h"
#include "base/layout/narrow.h"
#include "ir/analysis/routed_values.h"
#include "ir/dialect/pieces.h"

namespace partita::backend {

using ir::Factors;
using ir::Function;

struct Node;

struct Operand {
  Node* node = nullptr;
  Factors factors;

  auto operator<=>(const Operand&) const = default;
};

// An address within a stored node, in elements.
struct Pointer {
  Node* node = nullptr;
  Affine offset;
  bool isWritten = false;
};

// Where a stored node lies within a joint one, side by side with others. In elements.
struct Seat {
  Node* joint = nullptr;
  int64_t start = 0;
  Strides strides;  // One a dimension.
};

// An op of the step that the runtime computes, and the nodes that its operands lie in.
struct LibraryCall {
  mlir::Operation* op = nullptr;
  std::vector<Pointer> pointers;
};

// The rows that this rank's experts work on; see base/program/routing.h. A node that holds them has
// as its first dimensions a bound on each token's rows, and the tokens. Together those count the
// rows, of which only the first few are in use.
struct RoutedRows {
  Dims experts, tokens;
  int64_t slots = 1;
  ir::Choices choices;
  Node* table = nullptr;

  Dim bound() const { return {std::min(slots, countOf(experts).largest())}; }
  int64_t allExperts() const;
  // Two tables of the same rows are equal, and either will do.
  bool areLike(const RoutedRows& other) const {
    return choices == other.choices && experts == other.experts && tokens == other.tokens;
  }
};

class RowReader;

enum class NodeKind {
  // Memory that no op computes.
  Input,
  Weight,     // With operands, it is those weights side by side.
  Scratch,    // Likewise.
  FaultSlot,  // Where a lookup reports an index outside its table.
  Received,   // From another stage; its operand lies there.
  // Where a piece of a pipeline starts.
  Piece,
  // Where the loop over microbatches, which starts with the step, ends.
  LoopEnd,
  // Between two chunks of a loss. No work moves past it, so one's logits are gone before the
  // next's.
  Fence,
  // What generated kernels compute.
  Splat,
  Iota,
  Microbatch,
  Map,
  Reduce,
  CumSum,
  Gather,
  TableRow,  // Where an index falls in this rank's part of a table, or -1.
  Slice,
  Concat,
  Accumulate,
  Assign,  // Its operands are the targets, and then their values.
  LocalSlice,
  // What the runtime computes, by `call`.
  Dot,
  Collective,
  Stack,
  Route,  // A table of rows. In this and the next three, `indexed` are the experts.
  Dispatch,
  Combine,
  GroupedDot,
  Widen,    // The values of narrow rows. Products read the rows, so it seldom has a call.
  Library,  // Any other op. It needs an addCall in backend/calls.
};

struct Node {
  NodeKind kind = NodeKind::Map;
  DType type = DType::F32;
  Dims dims;  // One a factor.
  std::vector<Operand> operands;
  Factors result;
  std::string name;
  mlir::Operation* op = nullptr;  // Where it came from, if the dialect has it.
  size_t resultIndex = 0;         // An op has a node for each result that is read.

  Function function = Function::Copy;
  Reduction reduction = Reduction::Sum;
  // Above 1, a reduction's first result dimension has this size, and each entry of it reduces its
  // own share of the columns. It is stored, and is the only root of its kernel.
  int64_t parts = 1;
  ir::Scalar value{};  // Of a splat.
  int64_t start = 0, step = 1;
  Factors indexed;  // Of a lookup's table, ascending.
  bool wraps = false;
  NarrowRows narrow;  // Of a widening, whose columns are `indexed`, and of the bytes that it reads.

  // A stored node lies row-major, dense at this rank's extents unless the last one has a pitch,
  // or it has a seat.
  bool isStored = false;
  int64_t pitch = 0;
  int64_t interleavedRows = 1;   // Of a joint weight: each has a share of every part.
  bool isOnlyEvaluated = false;  // A step that trains does not need it.
  int64_t stage = 0;             // Of the piece that its op is in.
  bool isSent = false;           // To the next piece of a pipeline.
  LibraryCall call;
  Node* faultSlot = nullptr;  // Of a lookup.
  Seat seat;
  const RoutedRows* rows = nullptr;  // If it holds such.
  std::optional<int64_t> part;       // Of an exchange with experts that runs in parts.

  // The node whose buffer it lies in.
  Node* owner() { return seat.joint != nullptr ? seat.joint : this; }
  bool isGenerated() const { return kind >= NodeKind::Splat && kind <= NodeKind::LocalSlice; }
  bool isInPlace() const { return kind == NodeKind::Accumulate || kind == NodeKind::Assign; }
  Dims shape() const { return ir::pick(dims, result); }
  // The operand's factors that the result lacks, and the reverse; both ascending.
  Factors ownFactors(size_t operand) const;
  Factors newFactors() const;
  // The factors that a reduction or a running sum walks, outermost first.
  Factors walkedFactors() const;
  Factors withoutUnits(Factors factors) const;
  Size countOf(const Factors& factors) const;

  Affine offsetOf(const Index& index) const;  // In its owner.
  int64_t largestStoredCount() const;
  double usualBytes() const;
};

struct Output {
  ir::OutputOp op;
  Node* node = nullptr;
  ir::PieceOp piece;  // Null without a pipeline.
};

class LocalGraph {
 public:
  explicit LocalGraph(mlir::ModuleOp graph);
  LocalGraph(const LocalGraph&) = delete;
  LocalGraph& operator=(const LocalGraph&) = delete;

  // Appends to `order`.
  Node* add(Node node);
  // An elementwise node over the factors of `user`, or an equal one that was added before.
  Operand addMap(const Node& user, Function function, DType type,
                 const std::vector<Operand>& operands, const Factors& result,
                 bool isStored = false);
  Operand addSplat(DType type, double value);
  Node* addScratch(DType type, int64_t count);
  Node* addFaultSlot();
  // Later nodes reuse no earlier map or splat, which may be another stage's.
  void forgetShared();
  void startPiece(ir::PieceOp op);

  Mesh mesh;
  std::optional<ProgramGeneration> generation;
  std::vector<Node*> order;
  std::vector<Output> outputs;
  std::vector<Axes> groups;  // Of the collectives.
  Pipeline pipeline;
  std::map<const Node*, int64_t> neutralInputs;  // See ProgramInput::neutral.
  // The results of library ops that have seats, by the op and the result's number.
  std::map<std::pair<mlir::Operation*, size_t>, const Node*> seatedResults;
  std::deque<RoutedRows> routedRows;

 private:
  Node* read(mlir::Operation* op, size_t resultIndex,
             const llvm::DenseMap<mlir::Value, Node*>& nodeOf, RowReader& rows);
  Node* addInPairs(const Node& sum);

  using MapKey = std::tuple<Function, DType, std::vector<Operand>, Dims, bool>;

  StepCounts counts_;
  std::deque<Node> nodes_;
  std::map<MapKey, Node*> maps_;
  std::map<std::pair<DType, double>, Node*> splats_;
};

// An op is computed with its reader only if that is no further on in the order than this, since its
// operands live until then.
constexpr int64_t kFarthestMove = 128;

// A node as an operand whose factors count from 0.
Operand wholeOperand(Node* node);

}  // namespace partita::backend
