#pragma once

// A partitioned graph as one rank sees it. Unlike the dialect's types, which hold the largest
// slice, its shapes are each rank's own, and it says which values lie in memory.

#include <deque>
#include <map>

#include "backend/graph/size.h"
#include "ir/dialect.h"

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
};

// A statement of the generated step. Each '@' in its text stands for the next pointer.
struct Call {
  std::string text;
  std::vector<Pointer> pointers;
};

enum class NodeKind {
  // Memory that no op computes.
  Input,
  Weight,
  Scratch,
  // What generated kernels compute.
  Splat,
  Iota,
  Map,
  Reduce,
  CumSum,
  Gather,
  Slice,
  Concat,
  LocalSlice,
  // What the runtime computes, by `call`.
  Dot,
  Attention,
  Collective,
};

struct Node {
  NodeKind kind = NodeKind::Map;
  DType type = DType::F32;
  Dims dims;  // One a factor.
  std::vector<Operand> operands;
  Factors result;
  std::string name;
  mlir::Operation* op = nullptr;  // Where it came from, if the dialect has it.

  Function function = Function::Copy;
  Reduction reduction = Reduction::Sum;
  ir::Scalar value{};  // Of a splat.
  int64_t start = 0, step = 1;

  // A stored node lies row-major, dense at this rank's extents unless the last one has a pitch.
  bool isStored = false;
  int64_t pitch = 0;
  Call call;
  Node* faultSlot = nullptr;  // Where a gather reports an index outside its table.

  bool isGenerated() const { return kind >= NodeKind::Splat && kind <= NodeKind::LocalSlice; }
  Dims shape() const { return ir::pick(dims, result); }
  // The operand's factors that the result lacks, and the reverse; both ascending.
  Factors ownFactors(size_t operand) const;
  Factors newFactors() const;
  // The factors that a reduction or a running sum walks, outermost first.
  Factors walkedFactors() const;
  Factors withoutUnits(Factors factors) const;
  Size countOf(const Factors& factors) const;

  Affine offsetOf(const Index& index) const;
  int64_t largestStoredCount() const;
};

struct Output {
  ir::OutputOp op;
  Node* node = nullptr;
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

  Mesh mesh;
  std::vector<Node*> order;
  std::vector<Output> outputs;
  std::vector<Axes> groups;  // Of the collectives.

 private:
  using MapKey = std::tuple<Function, DType, std::vector<Operand>, Dims, bool>;

  std::deque<Node> nodes_;
  std::map<MapKey, Node*> maps_;
  std::map<std::pair<DType, double>, Node*> splats_;
};

// A node as an operand whose factors count from 0.
Operand wholeOperand(Node* node);

}  // namespace partita::backend
