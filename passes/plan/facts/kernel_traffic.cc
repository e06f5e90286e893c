#include "passes/plan/facts/kernel_traffic.h"

#include "ir/dialect/elementwise.h"

namespace partita::passes {
namespace {

using ir::Function;
using Kernel = KernelFacts::Kind;

bool isView(const OpFacts& op) { return llvm::isa<ir::SliceOp, ir::ReshapeOp>(op.op); }

bool isGenerated(const OpFacts& op) {
  return !op.kernel.isLibraryCall() && !isView(op) && !llvm::isa<ir::PagedAttentionOp>(op.op);
}

class Traffic {
 public:
  explicit Traffic(const GraphFacts& graph)
      : graph_(graph),
        trains_(llvm::any_of(graph.ops, [](const OpFacts& op) { return op.gradient.exists(); })),
        absorbed_(graph.ops.size(), kNoOperand) {
    for (auto [index, op] : llvm::enumerate(graph.ops)) absorbed_[index] = productOperandOf(op);
  }

  void addForward(OpFacts& op) const {
    KernelFacts& kernel = op.kernel;
    const ValueFacts& result = graph_.values[op.result];
    const int absorbed = absorbed_[result.producer];
    const bool hasKernel = !isView(op) && absorbed == kNoOperand;
    kernel.launches = hasKernel && !isInlined(result) && !joinsEarlierProduct(op) ? 1 : 0;
    const bool writes = hasKernel && (!isInlined(result) || isSaved(result));
    kernel.writtenBytes = writes ? result.elementBytes : 0;
    for (auto [position, operand] : llvm::enumerate(op.operands)) {
      const bool isRead = !isView(op) && operand != kMadeInPlace && position != absorbed &&
                          !isInlined(graph_.values[operand]);
      // A product's arithmetic hides half of what its epilogue reads.
      const int64_t hiding = absorbed == kNoOperand ? 1 : 2;
      kernel.readBytes.push_back(isRead ? graph_.values[operand].elementBytes / hiding : 0);
    }
  }

  void addBackward(OpFacts& op) const {
    const ValueFacts& result = graph_.values[op.result];
    op.kernel.readsUpstream = !hasInlinedGradient(result);
    // The gradients of slices lie side by side; those of other readers are added up.
    const auto givesWholePart = [&](const Use& use) {
      const OpFacts& reader = graph_.ops[use.op];
      return reader.gradient.gives(use.operand) && !llvm::isa<ir::SliceOp>(reader.op);
    };
    op.kernel.extraUpstreams = std::max<int>(llvm::count_if(result.uses, givesWholePart) - 1, 0);
    for (auto [position, operand] : llvm::enumerate(op.operands)) {
      op.kernel.storesGradient.push_back(op.gradient.gives(position) &&
                                         !hasInlinedGradient(graph_.values[operand]));
    }
  }

 private:
  static constexpr int kNoOperand = -1;

  static bool hasOneReader(const ValueFacts& value) {
    return value.producer >= 0 && value.uses.size() == 1 && !value.isOutput;
  }

  bool isSaved(const ValueFacts& value) const {
    return graph_.ops[value.producer].gradient.readsResult ||
           llvm::any_of(value.uses, [&](const Use& use) {
             return graph_.ops[use.op].gradient.reads(use.operand);
           });
  }

  // The operand whose product applies this op itself, as a bias, a residual or an activation.
  int productOperandOf(const OpFacts& op) const {
    if (!ir::appliesOneOf(op.op, {Function::Add, Function::Relu, Function::GeluTanh}))
      return kNoOperand;
    for (auto [position, operand] : llvm::enumerate(op.operands)) {
      if (operand == kMadeInPlace) continue;
      const ValueFacts& value = graph_.values[operand];
      if (!hasOneReader(value) || isSaved(value) ||
          elementCount(value.shape) != elementCount(graph_.values[op.result].shape)) {
        continue;
      }
      const OpFacts& producer = graph_.ops[value.producer];
      const bool isEpilogue =
          absorbed_[value.producer] != kNoOperand && ir::appliesOneOf(producer.op, {Function::Add});
      if (producer.kernel.kind == Kernel::Product || isEpilogue) return static_cast<int>(position);
    }
    return kNoOperand;
  }

  bool isProjection(const OpFacts& op) const {
    if (op.kernel.kind != Kernel::Product || ir::has(op.operands, kMadeInPlace)) return false;
    const ValueFacts& weight = graph_.values[op.operands[1]];
    return weight.kind == ValueFacts::Kind::Parameter && weight.uses.size() == 1;
  }

  // Outside training, the back end makes one product of all projections of a value.
  bool joinsEarlierProduct(const OpFacts& op) const {
    if (trains_ || !isProjection(op)) return false;
    const std::vector<Use>& uses = graph_.values[op.operands[0]].uses;
    const auto first = llvm::find_if(
        uses, [&](const Use& use) { return use.operand == 0 && isProjection(graph_.ops[use.op]); });
    return graph_.ops[first->op].result != op.result;
  }

  bool joinsGeneratedOps(const ValueFacts& value) const {
    return hasOneReader(value) && isGenerated(graph_.ops[value.producer]) &&
           isGenerated(graph_.ops[value.uses.front().op]);
  }

  // Whether its reader's kernel computes it.
  bool isInlined(const ValueFacts& value) const {
    return joinsGeneratedOps(value) && absorbed_[value.producer] == kNoOperand &&
           absorbed_[value.uses.front().op] == kNoOperand;
  }

  bool hasInlinedGradient(const ValueFacts& value) const {
    return joinsGeneratedOps(value) && !graph_.ops[value.producer].gradient.passesOn &&
           !graph_.ops[value.uses.front().op].gradient.passesOn;
  }

  const GraphFacts& graph_;
  bool trains_;
  std::vector<int> absorbed_;  // By op.
};

}  // namespace

void addKernelTraffic(GraphFacts& graph) {
  const Traffic traffic(graph);
  for (OpFacts& op : graph.ops) {
    traffic.addForward(op);
    if (op.gradient.exists()) traffic.addBackward(op);
  }
}

}  // namespace partita::passes
