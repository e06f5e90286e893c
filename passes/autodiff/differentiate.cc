// Reverse-mode differentiation of a planned graph.

#include "llvm/ADT/TypeSwitch.h"

#include "ir/analysis/routed_values.h"
#include "ir/builder/gradient_builder.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/logits.h"
#include "passes/autodiff/steps.h"
#include "passes/pipeline/split_backward.h"

namespace partita::passes::train {
namespace {

size_t numberOf(mlir::Value result) { return llvm::cast<mlir::OpResult>(result).getResultNumber(); }

// The layout that add_parts finds a value in.
Layout partLayoutOf(mlir::Value part) {
  mlir::Operation* op = part.getDefiningOp();
  if (const std::optional<Layout> held = ir::heldLayoutOf(op)) return *held;
  if (llvm::isa<ir::PartsOp>(op)) return partLayoutOf(op->getOperand(0));
  return ownLayoutOf(op, numberOf(part));
}

// Parts that lie alike are added before they are moved, so that they share a collective.
std::map<Layout, std::vector<mlir::Value>> byLayout(const std::vector<mlir::Value>& parts) {
  std::map<Layout, std::vector<mlir::Value>> groups;
  for (mlir::Value part : parts) groups[partLayoutOf(part)].push_back(part);
  return groups;
}

void makeF32(mlir::Value value) {
  value.setType(ir::tensorType(value.getContext(), DType::F32, ir::shapeOf(value)));
}

// A sum is then one kernel with its last part, and its collective starts before the gradients of
// that op's weights are worked out.
void moveUpToOperands(mlir::Operation* op) {
  // isBeforeInBlock would number the whole block again after each move.
  mlir::Operation* latest = op->getPrevNode();
  const auto isFromLatest = [&](mlir::Value operand) { return operand.getDefiningOp() == latest; };
  while (llvm::none_of(op->getOperands(), isFromLatest)) latest = latest->getPrevNode();
  op->moveAfter(latest);
}

bool isSharedByLossChunks(mlir::Value operand, mlir::Operation* reader) {
  const std::optional<int64_t> own = ir::lossChunkOf(reader);
  return own && llvm::any_of(operand.getUsers(), [&](mlir::Operation* user) {
           return ir::lossChunkOf(user).value_or(*own) != *own;
         });
}

class Differentiator {
 public:
  Differentiator(mlir::ModuleOp graph, const TrainingJob& job)
      : graph_(graph),
        job_(job),
        mesh_(ir::meshOf(graph)),
        loops_(loops(graph, job)),
        active_(
            findActiveValues(graph, job.optimizer == Optimizer::None && job.microbatches == 1)) {
    const ir::RoutedValues routed(graph);
    const Recompute recompute = job.recompute.value_or(Recompute::None);
    for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
      if (auto start = llvm::dyn_cast<ir::PieceOp>(op)) chunks_.resize(start.getIndex() + 1);
      if (op.getNumResults() == 0) continue;
      chunks_.back().push_back(&op);
      const auto isOfInputs = [&](mlir::Value operand) { return ofInputs_.contains(operand); };
      if (llvm::isa<ir::InputOp>(op) || llvm::any_of(op.getOperands(), isOfInputs)) {
        ofInputs_.insert(op.getResult(0));
      }
      if (isRecomputed(&op, recompute, routed.of(op.getResult(0)) != nullptr))
        recomputed_.insert(&op);
    }
  }

  std::vector<Gradient> run(mlir::ValueRange losses, mlir::Value seed) {
    const int64_t last = std::ssize(chunks_) - 1;
    for (int64_t chunk = last; chunk >= 0; --chunk) {
      if (last > 0) ir::startPiece(graph_, {ir::Piece::Kind::Backward, chunk});
      if (chunk == last) {
        StepBuilder builder(graph_, "loss");
        for (const mlir::Value loss : losses) {
          parts_[loss] = {builder.filled(seed, loss, ownLayoutOf(loss.getDefiningOp()))};
        }
      }
      visitChunk(chunks_[chunk]);
      // No stage waits for the first chunk's backward piece, so splitting it would only cost.
      if (chunk == 0) weightProducts_.clear();
      if (ir::pipelineOf(graph_).splitsBackward()) splitBackward(graph_, chunk, weightProducts_);
    }
    return std::move(gradients_);
  }

 private:
  void visitChunk(const std::vector<mlir::Operation*>& ops) {
    again_.clear();
    llvm::DenseMap<mlir::Value, mlir::Operation*> firstReader;
    for (mlir::Operation* op : ops) {
      for (mlir::Value operand : op->getOperands()) firstReader.try_emplace(operand, op);
    }
    for (mlir::Operation* op : llvm::reverse(ops)) {
      llvm::TypeSwitch<mlir::Operation*>(op)
          .Case<ir::FactorOp, ir::SendOp, ir::ReceiveOp, ir::AddPartsOp>(
              [&](auto known) { visit(known); });
      // A parameter's gradient is sent off as soon as it is complete.
      for (mlir::Value operand : op->getOperands()) {
        const bool isSource = llvm::isa<ir::GivenOp>(operand.getDefiningOp());
        if (isSource && firstReader[operand] == op) finish(operand);
      }
    }
  }

  // A gradient goes back the way that its value came.
  void visit(ir::ReceiveOp op) {
    const std::vector<mlir::Value> parts = takeParts(op);
    if (parts.empty()) return;
    const std::string name = ir::nameOf(op) + kGradientSuffix.str();
    const Layout layout = restingLayoutOf(op);
    StepBuilder builder(graph_, name);
    const mlir::Value sent = send(graph_, sumFor(op, builder, parts, layout), layout);
    ir::setName(sent.getDefiningOp(), name);
    parts_[op.getInput()] = {sent};
  }

  void visit(ir::SendOp op) {
    for (mlir::Value sent : takeParts(op)) parts_[op.getInput()].push_back(receive(graph_, sent));
  }

  void visit(ir::AddPartsOp op) {
    const std::vector<mlir::Value> parts = takeParts(op);
    if (parts.empty()) return;
    StepBuilder builder(graph_, ir::nameOf(op) + kGradientSuffix.str());
    const mlir::Value sum = sumOf(builder, parts, restingLayoutOf(op));
    passedOn_.insert(sum);
    for (const mlir::Value part : op.getParts()) parts_[part].push_back(sum);
  }

  std::vector<mlir::Value> takeParts(mlir::Value value) {
    return active_.contains(value) ? std::exchange(parts_[value], {}) : std::vector<mlir::Value>();
  }

  // The gradient of what is made of weights alone, or is broadcast, may be summed over all the
  // ranks that share out the batch. In 16 bits the error would grow with their number, so such a
  // part moves in f32. The sum for a weight stays so.
  mlir::Value sumFor(mlir::Value value, StepBuilder& builder, std::vector<mlir::Value> parts,
                     const Layout& layout) {
    const bool isOfWeights = !ofInputs_.contains(value);
    for (mlir::Value& part : parts) {
      const bool isOfBroadcast = isSumOfBroadcast(part) && !passedOn_.contains(part);
      if ((isOfWeights || isOfBroadcast) && partLayoutOf(part) != layout) {
        part = widened(builder, part);
      }
    }
    const mlir::Value sum = sumOf(builder, parts, layout);
    // The attention libraries take one type, and so do a pipeline's messages.
    const bool staysWide =
        isOfWeights && !llvm::isa<ir::AttentionOp, ir::ReceiveOp>(value.getDefiningOp());
    if (staysWide || ir::dtypeOf(sum) == ir::dtypeOf(value)) return sum;
    return builder.cast(builder.over(sum, layout), ir::dtypeOf(value)).value;
  }

  // An op that adds up in f32 anyway just keeps its sums.
  mlir::Value widened(StepBuilder& builder, mlir::Value part) {
    if (ir::dtypeOf(part) == DType::F32) return part;
    mlir::Operation* op = part.getDefiningOp();
    const bool isSum = llvm::isa<ir::SummingOp>(op);
    if (!isSum || passedOn_.contains(part)) part = builder.addParts({part}, std::nullopt);
    makeF32(part);
    return part;
  }

  void visit(ir::FactorOp op) {
    const std::vector<mlir::Value> parts = takeParts(op->getResult(0));
    if (parts.empty()) return;
    mlir::Operation* end = ir::bodyOf(graph_).getTerminator();
    mlir::Operation* last = end->getPrevNode();
    StepBuilder builder(graph_, "");
    const mlir::Value upstream =
        sumFor(op->getResult(0), builder, parts, ownLayoutOf(op).reduced());
    const auto recallForOp = [&](const ir::Term& term) { return recall(term, op); };
    ir::GradientBuilder rule(op, upstream, activeOperands(op, active_), recallForOp, end);
    for (auto [operand, gradient] : llvm::zip(op->getOperands(), rule.run())) {
      if (!gradient) continue;
      if (gradient == upstream) passedOn_.insert(gradient);
      if (isSharedByLossChunks(operand, op)) {
        addToRunningSum(operand, builder, gradient);
        continue;
      }
      parts_[operand].push_back(gradient);
      if (llvm::isa<ir::DotOp, ir::GroupedDotOp, ir::ConvolutionOp>(op) &&
          ofInputs_.contains(op->getResult(0)) && !ofInputs_.contains(operand)) {
        weightProducts_.insert(gradient.getDefiningOp());
      }
    }
    for (mlir::Operation* next = last->getNextNode(); next != end;) {
      mlir::Operation* made = std::exchange(next, next->getNextNode());
      if (clones_.contains(made)) continue;
      ir::inheritOrigin(made, op);
      ir::setName(made, ir::nameOf(op) + kGradientSuffix.str());
      if (llvm::isa<ir::AddPartsOp>(made)) moveUpToOperands(made);
    }
  }

  // Each chunk of a loss gives the head a whole gradient, so those must not all wait for their sum.
  void addToRunningSum(mlir::Value value, StepBuilder& builder, mlir::Value part) {
    part = widened(builder, part);
    std::vector<mlir::Value>& parts = parts_[value];
    const auto sum = llvm::find_if(parts, [&](mlir::Value other) {
      return runningSums_.contains(other) && partLayoutOf(other) == partLayoutOf(part);
    });
    if (sum == parts.end()) {
      runningSums_.insert(parts.emplace_back(part));
    } else {
      runningSums_.insert(*sum = builder.addParts({*sum, part}, std::nullopt));
    }
  }

  // A forward value for `reader`, or for an op with its strategy.
  mlir::Value recall(const ir::Term& term, mlir::Operation* reader) {
    mlir::Operation* op = term.value.getDefiningOp();
    if (recomputed_.contains(op)) return recompute(op)->getResult(numberOf(term.value));
    const std::optional<ir::Strategy> strategy = ir::strategyOf(reader);
    const Layout read =
        strategy ? Layout{ir::pick(*strategy, term.factors)} : Layout::whole(term.factors.size());
    const Layout held = restingLayoutOf(op, numberOf(term.value));
    // The gradient of a loss's chunk runs while the next chunk still needs what was gathered.
    const bool isAtHand = ir::lossChunkOf(reader) && !isRemade(reader);
    if (llvm::isa<ir::MadeInPlaceOp>(op) || isAtHand ||
        !isGatheredAgain(mesh_, ir::shapeOf(term.value), held, read)) {
      return term.value;
    }
    // The copy moves no data, but its reshards are not those of the forward pass.
    mlir::Value& copy = again_[term.value];
    if (!copy) {
      StepBuilder builder(graph_, "");
      copy = builder.apply(ir::Function::Copy, {builder.over(term.value, held)}).value;
    }
    return copy;
  }

  mlir::Operation* recompute(mlir::Operation* op) {
    if (const mlir::Value known = again_.lookup(op->getResult(0))) return known.getDefiningOp();
    llvm::SmallVector<mlir::Value> operands;
    for (const ir::Term& term : ir::termsOf(op)) operands.push_back(recall(term, op));
    mlir::Operation* clone = mlir::OpBuilder(ir::bodyOf(graph_).getTerminator()).clone(*op);
    clone->setOperands(operands);
    clones_.insert(clone);
    again_[op->getResult(0)] = clone->getResult(0);
    return clone;
  }

  void finish(mlir::Value value) {
    const std::vector<mlir::Value> parts = takeParts(value);
    if (parts.empty()) return;
    mlir::Operation* source = value.getDefiningOp();
    const Layout held = restingLayoutOf(source);
    Gradient gradient{source, {}, ir::optimizerLayoutOf(source).value_or(held)};
    StepBuilder builder(graph_, ir::nameOf(source) + kGradientSuffix.str());
    // Between microbatches a gradient waits as it was made, unless that takes too much memory.
    std::vector<mlir::Value> sentNow;
    for (const auto& [layout, alike] : byLayout(parts)) {
      if (!gradientWaits(loops_, job_) ||
          isGatheredAgain(mesh_, ir::shapeOf(value), held, layout)) {
        llvm::append_range(sentNow, alike);
      } else {
        gradient.parts.push_back(builder.accumulate(builder.addParts(alike, std::nullopt)));
      }
    }
    if (!sentNow.empty()) {
      const mlir::Value sum = sumFor(value, builder, sentNow, gradient.layout);
      gradient.parts.push_back(loops_ ? builder.accumulate(sum) : sum);
    }
    gradients_.push_back(std::move(gradient));
  }

  mlir::ModuleOp graph_;
  const TrainingJob& job_;
  Mesh mesh_;
  bool loops_;
  llvm::DenseSet<mlir::Value> active_, ofInputs_;
  llvm::DenseSet<mlir::Value> passedOn_;  // Parts that may be several values'.
  llvm::DenseSet<mlir::Value> runningSums_;
  std::vector<std::vector<mlir::Operation*>> chunks_{1};  // The forward ops.
  llvm::DenseSet<mlir::Operation*> recomputed_, clones_;
  llvm::DenseSet<mlir::Operation*> weightProducts_;  // Give a weight its gradient.
  llvm::DenseMap<mlir::Value, std::vector<mlir::Value>> parts_;
  llvm::DenseMap<mlir::Value, mlir::Value> again_;
  std::vector<Gradient> gradients_;
};

}  // namespace

mlir::Value sumOf(StepBuilder& builder, const std::vector<mlir::Value>& parts,
                  const Layout& layout) {
  const auto add = [&](const std::vector<mlir::Value>& terms) {
    const mlir::Value sum = builder.addParts(terms, layout);
    const auto isF32 = [](mlir::Value term) { return ir::dtypeOf(term) == DType::F32; };
    if (llvm::any_of(terms, isF32)) makeF32(sum);
    return sum;
  };
  std::vector<mlir::Value> moved;
  for (const auto& [from, alike] : byLayout(parts)) {
    moved.push_back(from == layout && alike.size() == 1 ? alike[0] : add(alike));
  }
  return moved.size() == 1 ? moved[0] : add(moved);
}

std::vector<Gradient> differentiate(mlir::ModuleOp graph, mlir::ValueRange losses, mlir::Value seed,
                                    const TrainingJob& job) {
  for (ir::SavingOp op : llvm::make_early_inc_range(ir::bodyOf(graph).getOps<ir::SavingOp>())) {
    ir::addSavedResults(op);
  }
  return Differentiator(graph, job).run(losses, seed);
}

}  // namespace partita::passes::train
