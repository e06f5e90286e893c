#include "backend/emit/body_text.h"

#include "backend/emit/expression.h"
#include "backend/emit/ring_text.h"
#include "backend/emit/spelling.h"
#include "backend/step/timeline.h"
#include "backend/step/weight_casts.h"
#include "base/program/loans.h"

namespace partita::backend {
namespace {

// In the order of step::Arena.
constexpr std::array kArenaNames = {"weights",
                                    "buffers",
                                    "task.in(Slot::ForwardIn)",
                                    "task.in(Slot::ForwardOut)",
                                    "task.in(Slot::BackwardIn)",
                                    "task.in(Slot::BackwardOut)",
                                    "task.in(Slot::Saved)",
                                    "task.in(Slot::Kept)",
                                    "task.in(Slot::Deferred)"};

// For each place in the first parent's region, the op of every parent that prints there.
std::vector<llvm::SmallVector<mlir::Operation*, 1>> childrenOf(
    llvm::ArrayRef<mlir::Operation*> parents) {
  std::vector<llvm::SmallVector<mlir::Operation*, 1>> children;
  for (mlir::Operation* parent : parents) {
    size_t at = 0;
    for (mlir::Operation& op : parent->getRegion(0).front()) {
      if (!llvm::isa<step::Statement, step::RepeatOp, step::MicrobatchesOp>(op) &&
          !isPartOfRing(&op))
        continue;
      if (at == children.size()) children.emplace_back();
      children[at++].push_back(&op);
    }
  }
  return children;
}

bool isLargeInput(step::BufferOp buffer) {
  return buffer.getKind() == step::BufferKind::Input && buffer.getBytes() >= kLeastLentBytes;
}

// The outputs that may lie in a caller's memory. Other buffers have an output's offset before it
// does, so no statement may take it in turns with those.
llvm::DenseSet<mlir::Operation*> movableOutputsOf(step::ProgramOp program) {
  llvm::DenseSet<mlir::Operation*> outputs;
  if (!piecesOf(program).empty()) return outputs;
  program.walk([&](step::OutputOp output) {
    step::BufferOp buffer = step::bufferOf(output.getBuffer());
    if (buffer.getKind() < step::BufferKind::Input && buffer.getBytes() >= kLeastLentBytes) {
      outputs.insert(buffer);
    }
  });
  program.walk([&](step::RepeatOp repeat) {
    for (const mlir::Value operand : repeat->getOperands()) outputs.erase(step::bufferOf(operand));
  });
  return outputs;
}

}  // namespace

BodyPrinter::BodyPrinter(step::ProgramOp program, Target target, const KernelTable& kernels)
    : target_(target), kernels_(kernels), microbatches_(program.pipeline().microbatches) {
  if (target == Target::Cpu) {
    movableOutputs_ = movableOutputsOf(program);
    packable_ = PackableWeights(program);
  }
  for (const step::StageOp stage : stagesOf(program)) {
    int64_t number = 0;
    for (const step::Occurrence& each : unroll(stage)) numbers_[each.statement].push_back(number++);
  }
}

std::string BodyPrinter::text(llvm::ArrayRef<mlir::Operation*> copies) {
  tables_.clear();
  const std::string body = regionText(Copies(copies), 1);
  std::string text =
      "[[maybe_unused]] const Arena weights{step.weights()}, buffers{step.activations()};\n";
  if (target_ == Target::Cuda) text += "[[maybe_unused]] void* const stream = step.stream();\n";
  if (std::exchange(hasModes_, false))
    text += "[[maybe_unused]] const bool trains = step.isTraining();\n";
  for (const Symbol& symbol : std::exchange(symbols_, {})) {
    const bool isMicrobatch = symbol.kind == Symbol::Kind::Microbatch;
    // A step without a loop may still keep a sum, of its only microbatch.
    if (isMicrobatch && microbatches_ == 1 && llvm::isa<step::StageOp>(copies[0])) {
      text += "const int64_t microbatch = 0;\n";
    }
    if (isMicrobatch || symbol.isOfBlock()) continue;
    text += concat("[[maybe_unused]] const int64_t ", symbolName(symbol), " = ",
                   symbolDefinition(symbol), ";\n");
  }
  return text + "\n" + body;
}

std::string BodyPrinter::regionText(const Copies& parents, int64_t turns) {
  std::string text;
  for (const Copies& copies : childrenOf(parents)) {
    std::string own;
    if (auto repeat = llvm::dyn_cast<step::RepeatOp>(copies[0])) {
      own = concat("// The names are those of the first turn.\nfor (int64_t layer = 0; layer < ",
                   repeat.getTurns(), "; ++layer) {\n",
                   indented(regionText(copies, static_cast<int64_t>(repeat.getTurns()))), "}\n\n");
      text += "\n";
    } else if (llvm::isa<step::Statement>(copies[0])) {
      own = statementOf(copies, turns);
    } else {
      own = concat("for (int64_t microbatch = 0; microbatch < ", microbatches_,
                   "; ++microbatch) {\n", indented(regionText(copies, 1)), "}\n\n");
      // Its tables end with it.
      tables_.clear();
    }
    if (!llvm::isa<step::RepeatOp>(parents[0])) text += std::exchange(newTables_, {});
    text += own;
  }
  return text;
}

std::string BodyPrinter::statementOf(const Copies& copies, int64_t turns) {
  if (isPartOfRing(copies[0])) {
    std::string body;
    for (const Copies& held : childrenOf(copies)) body += statementOf(held, turns);
    return ringText(copies[0], body);
  }
  std::vector<int64_t> numbers;
  for (mlir::Operation* copy : copies) llvm::append_range(numbers, numbers_.at(copy));
  std::string text = "step.announce(" + offsetText(std::move(numbers), turns) + ");\n";
  if (auto start = llvm::dyn_cast<step::StartOp>(copies[0])) {
    text += "{\n  step.openBucket();\n";
    for (const Copies& transfer : childrenOf(copies)) text += indented(callOf(transfer, turns));
    text += concat("  step.sendBucket(", laneText(start.getStream()), ");\n}");
  } else {
    text += callOf(copies, turns);
  }
  auto statement = llvm::cast<step::Statement>(copies[0]);
  if (step::runsOnce(statement)) text = concat("if (microbatch == 0) {\n", indented(text), "}");
  if (statement.getMode() != step::Mode::Always) {
    hasModes_ = true;
    text =
        concat(statement.getMode() == step::Mode::Training ? "if (trains) {\n" : "if (!trains) {\n",
               indented(text), "}");
  }
  return concat("// ", commentText(statement.getLabel()), "\n", text, "\n");
}

std::string BodyPrinter::callOf(const Copies& copies, int64_t turns) {
  const auto contextOf = [&](const Copies& own) -> StatementContext {
    const auto address = [this, own, turns](mlir::OpOperand& operand) {
      return addressOf(own, operand.getOperandNumber(), turns);
    };
    const bool mayPackB =
        llvm::all_of(own, [&](mlir::Operation* copy) { return packable_.areReadBy(copy); });
    return {target_, kernels_, symbols_, address, mayPackB};
  };
  auto fused = llvm::dyn_cast<step::FusedOp>(copies[0]);
  if (!fused) return statementText(copies[0], contextOf(copies));
  const auto held = childrenOf(copies);
  return fusedText(fused, [&](size_t place) { return contextOf(held[place]); });
}

std::string BodyPrinter::addressOf(const Copies& copies, unsigned operand, int64_t turns) {
  std::vector<int64_t> offsets;
  uint64_t inputBytes = 0;
  for (mlir::Operation* copy : copies) {
    for (int64_t turn = 0; turn < turns; ++turn) {
      step::BufferOp buffer = step::bufferOf(copy->getOperand(operand), turn);
      offsets.push_back(static_cast<int64_t>(*buffer.getOffset()));
      if (isLargeInput(buffer)) inputBytes = std::max(inputBytes, buffer.getBytes());
    }
  }
  const mlir::Value first = step::resolve(copies[0]->getOperand(operand), 0);
  step::BufferOp buffer = step::bufferOf(first);
  const std::string type = storageType(buffer.getElement());
  const std::string start = offsetText(std::move(offsets), turns);
  std::string text =
      concat(kArenaNames[static_cast<int>(*buffer.getArena())], ".at<", type, ">(", start, ")");
  if (movableOutputs_.contains(buffer)) {
    text = concat("static_cast<", type, "*>(outputAt(step, ", start, ", ", buffer.getBytes(), "))");
  } else if (target_ == Target::Cpu && inputBytes > 0) {
    text = concat("static_cast<", type, "*>(inputAt(step, ", start, ", ", inputBytes, "))");
  }
  if (auto view = first.getDefiningOp<step::ViewOp>()) {
    const Affine offset = view.getOffset();
    for (const auto& [atom, size] : offset.terms)
      symbols_.insert(size.symbols.begin(), size.symbols.end());
    text += " + (" + affineText(offset) + ")";
  }
  return text;
}

// One offset for each turn of a loop, copy after copy. Those that follow no rule go into a table.
std::string BodyPrinter::offsetText(std::vector<int64_t> offsets, size_t turns) {
  if (llvm::equal(llvm::ArrayRef(offsets).drop_front(turns),
                  llvm::ArrayRef(offsets).drop_back(turns))) {
    offsets.resize(turns);
  }
  const bool isShared = offsets.size() == turns;
  const int64_t stride = turns > 1 ? offsets[1] - offsets[0] : 0;
  std::vector<int64_t> starts;
  for (auto [at, offset] : llvm::enumerate(offsets)) {
    if (at % turns == 0) {
      starts.push_back(offset);
    } else if (offset - offsets[at - 1] != stride) {
      return tableOf(offsets) +
             (isShared ? "[layer]" : concat("[task.copy * ", turns, " + layer]"));
    }
  }
  const Affine start = isShared ? Affine::of(starts[0]) : Affine::ofValue(0);
  return affineText(start + Affine::ofLoop(0) * stride, [&](const Atom& atom) -> std::string {
    if (atom.kind == Atom::Kind::Value) return tableOf(starts) + "[task.copy]";
    return atom.kind == Atom::Kind::Loop ? "layer" : "";
  });
}

std::string BodyPrinter::tableOf(const std::vector<int64_t>& offsets) {
  const auto [table, isNew] = tables_.try_emplace(offsets, concat("kOffsets", tables_.size()));
  if (isNew) {
    newTables_ +=
        concat("static constexpr int64_t ", table->second, "[] = ", listText(offsets), ";\n");
  }
  return table->second;
}

}  // namespace partita::backend
