// A recurrent layer as the runtime takes it: dense rows, one for each sequence and step.

#include "backend/calls/calls.h"
#include "backend/graph/view.h"
#include "backend/step/builder.h"
#include "ir/dialect/types.h"
#include "ir/ops/recurrence.h"

namespace partita::backend {
namespace {

// What both calls have in common.
class RecurrentCall {
 public:
  // `alike` have the call's type, unless they differ; it is then f32.
  RecurrentCall(const Lowering& into, const Node& node, mlir::ValueRange alike)
      : factors(ir::recurrenceOf(node.op)), into_(into), node_(node) {
    if (llvm::all_equal(llvm::map_range(alike, [](mlir::Value of) { return ir::dtypeOf(of); }))) {
      type = ir::dtypeOf(alike.front());
    }
    // The rows lie as those of the first operand do, if its sequences or its steps are outermost.
    const View first(node, node.operands[0]);
    const Factors laid = first.inMemoryOrder(factors.rows());
    isBatchMajor_ = !laid.empty() && ir::has(factors.batch, laid.front());
    batch = ir::joined(ir::common(laid, factors.batch), factors.batch);
    rows_ = isBatchMajor_ ? ir::joined(batch, factors.steps) : ir::joined(factors.steps, batch);
  }

  Factors rowsOf(const Factors& width) const { return ir::joined(rows_, width); }
  // Without a node if the op lacks that operand.
  Pointer read(size_t index, DType as, const Factors& order) const {
    if (index >= node_.operands.size()) return {};
    Operand operand = node_.operands[index];
    if (operand.node->type != as) {
      operand = into_.graph.addMap(node_, Function::Cast, as, {operand}, order, true);
    }
    return densePointer(into_.graph, node_, operand, order);
  }
  Pointer weights() const { return read(1, type, ir::joined(factors.gates, factors.hidden)); }
  // Memory for a result that is not the first, or none if the op lacks it.
  Node* sideResult(size_t index, DType as, const Factors& order) const {
    if (index >= node_.op->getNumResults()) return nullptr;
    return into_.graph.add({.kind = NodeKind::Scratch,
                            .type = as,
                            .dims = node_.dims,
                            .result = order,
                            .name = node_.name,
                            .isStored = true});
  }
  Pointer scratch() const {
    const int64_t hidden = node_.countOf(factors.hidden).largest();
    const int64_t sequences = node_.countOf(batch).largest();
    int64_t count = scratchOf(factors.cell, sequences, hidden);
    if (into_.target == Target::Cpu) count += cpuScratchOf(factors.cell, sequences, hidden);
    return {into_.graph.addScratch(DType::F32, count)};
  }

  template <class Op>
  void add(Node& writer, llvm::ArrayRef<Pointer> operands) const {
    auto call = into_.builder.call<Op>(writer, operands);
    call.setCell(ir::wordFor(factors.cell));
    call.setBatch(node_.countOf(batch));
    call.setSteps(node_.countOf(factors.steps));
    call.setHidden(node_.countOf(factors.hidden));
    call.setReverse(factors.isReversed);
    call.setBatchMajor(isBatchMajor_);
  }

  const ir::Recurrence factors;
  DType type = DType::F32;
  Factors batch;

 private:
  const Lowering& into_;
  const Node& node_;
  bool isBatchMajor_ = false;
  Factors rows_;
};

}  // namespace

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::RecurrentOp op) {
  using Op = ir::RecurrentOp;
  const RecurrentCall call(into, node, {op.getProjections(), op.getWeights(), op.getResult()});
  const ir::Recurrence& factors = call.factors;
  const Pointer projections = call.read(Op::kProjections, call.type, call.rowsOf(factors.gates));
  const Pointer weights = call.weights();
  const Pointer initial =
      call.read(Op::kInitial, DType::F32, ir::joined(call.batch, factors.state));
  const Pointer bias = call.read(Op::kBias, DType::F32, factors.gates);
  Node* previous = call.sideResult(ir::kPreviousResult, call.type, call.rowsOf(factors.hidden));
  Node* gates = call.sideResult(ir::kGatesResult, DType::F32, call.rowsOf(factors.gates));
  Node* kept = call.sideResult(ir::kKeptResult, DType::F32, call.rowsOf(factors.hidden));
  const Pointer scratch = call.scratch();
  Node* out = addResult(into.graph, node, call.type, call.rowsOf(factors.state));
  call.add<step::RecurrentOp>(
      *out, {projections, weights, initial, bias, {out}, {previous}, {gates}, {kept}, scratch});
  return {out, previous, gates, kept};
}

std::vector<Node*> addCall(const Lowering& into, const Node& node, ir::RecurrentGradientOp op) {
  using Op = ir::RecurrentGradientOp;
  const RecurrentCall call(into, node, {op.getWeights(), op.getOfProjections()});
  const ir::Recurrence& factors = call.factors;
  const Pointer gates = call.read(Op::kGates, DType::F32, call.rowsOf(factors.gates));
  const Pointer weights = call.weights();
  const Pointer upstream = call.read(Op::kUpstream, call.type, call.rowsOf(factors.state));
  const Pointer kept = call.read(Op::kKept, DType::F32, call.rowsOf(factors.hidden));
  const Pointer previous = call.read(Op::kPrevious, call.type, call.rowsOf(factors.hidden));
  Node* ofInitial = call.sideResult(1, DType::F32, ir::joined(call.batch, factors.state));
  Node* ofProducts = call.sideResult(2, call.type, call.rowsOf(factors.gates));
  const Pointer scratch = call.scratch();
  Node* out = addResult(into.graph, node, call.type, call.rowsOf(factors.gates));
  call.add<step::RecurrentGradientOp>(
      *out, {gates, weights, upstream, kept, previous, {out}, {ofInitial}, {ofProducts}, scratch});
  return {out, ofInitial, ofProducts};
}

}  // namespace partita::backend
