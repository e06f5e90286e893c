#include "backend/emit/packable_weights.h"

namespace partita::backend {
namespace {

// What all products of a weight must agree on. The runtime serves any rows of a narrow one, in
// either direction.
struct Reading {
  mlir::Value matrix;
  Size n, k, pitch, stride;
  bool isTransposed = false;

  bool operator==(const Reading&) const = default;
};

mlir::OpOperand* rightOperandOf(mlir::Operation* op) {
  if (auto product = llvm::dyn_cast<step::MatmulOp>(op))
    return product.getTransposeA() ? nullptr : &product.getBMutable();
  auto grouped = llvm::dyn_cast<step::GroupedMatmulOp>(op);
  return grouped && !grouped.getGivesWeights() ? &grouped.getBMutable() : nullptr;
}

template <class Product>
Reading readingOf(Product op, const Size& stride, int64_t turn) {
  if (op.getNarrowB()) return {};
  return {step::resolve(op.getB(), turn),
          op.getN(),
          op.getK(),
          op.getPitchB(),
          stride,
          op.getTransposeB()};
}

// A lookup of floats finds its rows in the strips, if those are made of the same rows.
bool suitsLookup(const Reading& reading, step::WidenOp lookup, int64_t turn) {
  return reading.isTransposed && reading.k == lookup.getColumns() &&
         reading.matrix == step::resolve(lookup.getIn(), turn);
}

// Nothing if the use needs the plain order.
std::optional<Reading> readingOf(mlir::OpOperand& use, int64_t turn) {
  mlir::Operation* op = use.getOwner();
  if (&use != rightOperandOf(op)) return std::nullopt;
  if (auto product = llvm::dyn_cast<step::MatmulOp>(op))
    return readingOf(product, product.getStrideB(), turn);
  auto grouped = llvm::cast<step::GroupedMatmulOp>(op);
  return readingOf(grouped, grouped.getExpertStride(), turn);
}

int64_t turnsOf(mlir::Operation* op) {
  auto repeat = op->getParentOfType<step::RepeatOp>();
  return repeat ? static_cast<int64_t>(repeat.getTurns()) : 1;
}

}  // namespace

PackableWeights::PackableWeights(step::ProgramOp program) {
  llvm::DenseMap<mlir::Operation*, std::optional<Reading>> readings;
  std::vector<std::pair<step::WidenOp, int64_t>> lookups;
  program.walk([&](mlir::Operation* op) {
    if (llvm::isa<step::ViewOp, step::RepeatOp>(op)) return;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      for (int64_t turn = 0; turn < turnsOf(op); ++turn) {
        step::BufferOp buffer = step::bufferOf(use.get(), turn);
        if (buffer.getKind() != step::BufferKind::Weight) continue;
        auto widen = llvm::dyn_cast<step::WidenOp>(op);
        if (widen && &use == &widen.getInMutable()) {
          if (!widen.getNarrow().isNarrow()) lookups.emplace_back(widen, turn);
          continue;
        }
        const std::optional<Reading> reading = readingOf(use, turn);
        std::optional<Reading>& agreed = readings.try_emplace(buffer, reading).first->second;
        if (agreed != reading) agreed.reset();
      }
    }
  });
  for (auto [lookup, turn] : lookups) {
    std::optional<Reading>& reading = readings[step::bufferOf(lookup.getIn(), turn)];
    if (reading && !suitsLookup(*reading, lookup, turn)) reading.reset();
  }
  for (const auto& [buffer, reading] : readings) {
    if (reading) buffers_.insert(buffer);
  }
}

bool PackableWeights::areReadBy(mlir::Operation* statement) const {
  const mlir::OpOperand* right = rightOperandOf(statement);
  return right != nullptr && llvm::all_of(llvm::seq(turnsOf(statement)), [&](int64_t turn) {
           return buffers_.contains(step::bufferOf(right->get(), turn));
         });
}

}  // namespace partita::backend
