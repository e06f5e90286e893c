#include "passes/pipeline/cut.h"

#include "mlir/IR/IRMapping.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "passes/partition/layouts.h"
#include "passes/passes.h"
#include "passes/pipeline/handover.h"

namespace partita::passes {

#define GEN_PASS_DEF_CUTINTOCHUNKS
#include "passes/passes.h.inc"

namespace {

class Cutter {
 public:
  explicit Cutter(mlir::ModuleOp graph) : graph_(graph), members_(ir::pipelineOf(graph).chunks()) {
    for (mlir::Operation& op : ir::bodyOf(graph).without_terminator()) {
      if (op.getNumOperands() > 0) ops_.push_back(&op);
    }
    findHomes();
    for (mlir::Operation* op : ops_) {
      for (const int64_t chunk : homes_[op]) members_[chunk].push_back(op);
      for (mlir::Value operand : op->getOperands()) {
        lastReader_[operand] = std::max(lastReader_[operand], *homes_[op].rbegin());
      }
    }
  }

  void run() {
    for (int64_t chunk = 0; chunk < std::ssize(members_); ++chunk) appendChunk(chunk);
  }

 private:
  void findHomes() {
    llvm::DenseMap<mlir::Operation*, int64_t> earliest;
    for (mlir::Operation* op : ops_) {
      int64_t first = 0;
      for (mlir::Value operand : op->getOperands()) {
        first = std::max(first, earliest.lookup(operand.getDefiningOp()));
      }
      const int64_t chunk = ir::chunkOf(op).value_or(first);
      if (chunk < first || chunk >= std::ssize(members_)) {
        refuse(printable(ir::nameOf(op)), ": cannot be in chunk ", chunk, "; what it reads allows ",
               "only chunks ", first, " to ", members_.size() - 1);
      }
      earliest[op] = chunk;
    }
    for (mlir::Operation* op : llvm::reverse(ops_)) {
      std::set<int64_t> homes;
      if (ir::chunkOf(op) || op->use_empty()) {
        homes = {earliest[op]};
      } else {
        for (mlir::Operation* user : op->getUsers()) homes.merge(std::set(homes_.at(user)));
      }
      homes_[op] = std::move(homes);
    }
  }

  void appendChunk(int64_t chunk) {
    ir::startPiece(graph_, {ir::Piece::Kind::Forward, chunk});
    mlir::Operation* end = ir::bodyOf(graph_).getTerminator();
    mlir::IRMapping here;
    for (const auto& [value, sent] : underWay_) here.map(value, receive(graph_, sent));
    for (mlir::Operation* op : members_[chunk]) {
      // The op itself goes to its last home, so that its copies are made while it is unchanged.
      if (chunk != *homes_[op].rbegin()) {
        mlir::OpBuilder(end).clone(*op, here);
        continue;
      }
      op->moveBefore(end);
      for (mlir::OpOperand& use : op->getOpOperands()) use.set(here.lookupOrDefault(use.get()));
      op->removeAttr(ir::kChunkAttr);
      for (mlir::Value result : op->getResults()) underWay_.emplace_back(result, nullptr);
    }
    std::erase_if(underWay_, [&](const auto& entry) { return lastReader_[entry.first] <= chunk; });
    for (auto& [value, sent] : underWay_) {
      sent = send(graph_, here.lookupOrDefault(value), restingLayoutOf(value.getDefiningOp()));
    }
  }

  mlir::ModuleOp graph_;
  std::vector<mlir::Operation*> ops_;  // All but the sources.
  llvm::DenseMap<mlir::Operation*, std::set<int64_t>> homes_;
  std::vector<std::vector<mlir::Operation*>> members_;  // By chunk.
  llvm::DenseMap<mlir::Value, int64_t> lastReader_;
  // The values that later chunks read, each with its latest send.
  std::vector<std::pair<mlir::Value, mlir::Value>> underWay_;
};

struct CutIntoChunks : impl::CutIntoChunksBase<CutIntoChunks> {
  void run(mlir::ModuleOp graph) override { cutIntoChunks(graph); }
};

}  // namespace

void cutIntoChunks(mlir::ModuleOp graph) {
  if (ir::hasPieces(graph)) refuse("the graph is already cut into chunks");
  if (ir::pipelineOf(graph).stages > 1) Cutter(graph).run();
}

}  // namespace partita::passes
