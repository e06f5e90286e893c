#include "backend/lower.h"

#include "backend/calls/attention_call.h"
#include "backend/kernels/cuda_shape.h"
#include "backend/kernels/place_kernels.h"
#include "backend/step/weight_casts.h"
#include "base/program/labels.h"
#include "ir/dialect/fp8.h"

namespace partita::backend {
namespace {

using step::Mode;

class Launcher {
 public:
  Launcher(step::StepBuilder& builder, Target target) : builder_(builder), target_(target) {}

  void launch(PlacedKernel placed) {
    llvm::SmallVector<mlir::Value> buffers;
    for (const KernelBuffer& buffer : std::exchange(placed.kernel.buffers, {})) {
      buffers.push_back(builder_.bufferOf(*buffer.node));
    }
    mlir::OpBuilder at = builder_.atEnd();
    // MLIR keeps one of all equal attributes, so equal kernels are one from here on.
    const auto kernel = step::KernelAttr::get(at.getContext(), std::move(placed.kernel));
    const auto [overwrites, isNew] = overwrites_.try_emplace(kernel);
    if (isNew && target_ == Target::Cuda) {
      const std::vector<int> pairs = findOverwrites(kernel.getValue());
      if (!pairs.empty()) overwrites->second = at.getDenseI32ArrayAttr(pairs);
    }
    step::LaunchOp::create(
        at, at.getUnknownLoc(), at.getStringAttr(placed.name), kernel, buffers, overwrites->second,
        step::ModeAttr::get(at.getContext(),
                            placed.isOnlyEvaluated ? Mode::Evaluation : Mode::Always),
        nullptr);
  }

 private:
  step::StepBuilder& builder_;
  Target target_;
  llvm::DenseMap<mlir::Attribute, mlir::DenseI32ArrayAttr> overwrites_;
};

Mode modeOf(ir::OutputOp output) {
  const llvm::StringRef name = output.getLabel();
  const bool isShared = name == training::kLoss || name == training::kCount ||
                        name.starts_with(training::kTermPrefix);
  return isShared ? Mode::Always : name == training::kCorrect ? Mode::Evaluation : Mode::Training;
}

// Both ends list a message's tensors in the order that they were sent.
void addMessages(const LocalGraph& graph, step::StepBuilder& builder) {
  std::map<ir::Piece, std::vector<const Node*>> sentBy;
  llvm::DenseMap<const Node*, const Node*> receiverOf;
  ir::Piece piece;
  for (const Node* node : graph.order) {
    if (node->kind == NodeKind::Piece) piece = ir::pieceOf(llvm::cast<ir::PieceOp>(node->op));
    if (node->isSent) sentBy[piece].push_back(node);
    if (node->kind == NodeKind::Received) receiverOf[node->operands[0].node] = node;
  }
  for (const auto& [sender, nodes] : sentBy) {
    llvm::SmallVector<mlir::Value> sent, received;
    builder.enter(sender);
    for (const Node* node : nodes) sent.push_back(builder.bufferOf(*node));
    mlir::OpBuilder at = builder.atEnd();
    step::SendOp::create(at, at.getUnknownLoc(), sent);
    builder.enter(sender.next());
    for (const Node* node : nodes) {
      if (receiverOf.contains(node)) received.push_back(builder.bufferOf(*receiverOf.at(node)));
    }
    at.setInsertionPointToStart(builder.atEnd().getBlock());
    step::ReceiveOp::create(at, at.getUnknownLoc(), received);
  }
}

}  // namespace

LoweredStep::LoweredStep(mlir::ModuleOp partitioned, const Options& options)
    : graph(partitioned),
      builder(partitioned.getContext(), graph, options.training.has_value()),
      stages(graph.pipeline.stages) {
  prepareCalls({graph, builder, options.target}, options);
  if (!options.overlap) awaitRingsAtOnce(builder.program());
  std::map<int64_t, PlacedKernel> kernels =
      placeKernels(graph, options.fusion, options.training.has_value());
  Launcher launcher(builder, options.target);
  builder.rewind();
  for (auto [position, node] : llvm::enumerate(graph.order)) {
    builder.follow(*node);
    if (node->call.op != nullptr) {
      mlir::Block* block = builder.atEnd().getBlock();
      node->call.op->moveBefore(block, block->end());
    } else if (auto kernel = kernels.extract(position)) {
      launcher.launch(std::move(kernel.mapped()));
    }
    if (node->faultSlot == nullptr) continue;
    builder.bufferOf(*node->faultSlot);
    stages[builder.stage()].lookups.push_back(node);
  }
  addMessages(graph, builder);

  for (const Output& output : graph.outputs) {
    builder.rewind();
    if (output.piece) builder.enter(ir::pieceOf(output.piece));
    step::BufferOp buffer = builder.bufferOf(*output.node);
    auto at = mlir::OpBuilder::atBlockEnd(buffer->getBlock());
    step::OutputOp::create(at, at.getUnknownLoc(), buffer,
                           options.training ? modeOf(output.op) : Mode::Always);
    stages[builder.stage()].outputs.push_back(output);
  }
  // A stage holds the inputs that it reads, and the first also those that none reads.
  builder.rewind();
  for (const Node* node : graph.order) {
    const auto holdsIt = [&](int64_t stage) { return builder.buffersOf(stage).contains(node); };
    if (node->kind == NodeKind::Input && llvm::none_of(llvm::seq(graph.pipeline.stages), holdsIt)) {
      builder.bufferOf(*node);
    }
  }
  builder.finish();
  step::scheduleWeightCasts(builder.program(), !partitioned->hasAttr(ir::kRemakesCodesAttr));
}

}  // namespace partita::backend
