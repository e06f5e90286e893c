#include "backend/step/overlap_hazards.h"

namespace partita::backend::step {
namespace {

constexpr llvm::StringLiteral kPartAttr = "part";

std::optional<int64_t> constantOffsetOf(mlir::Value address) {
  auto view = address.getDefiningOp<ViewOp>();
  if (!view) return 0;
  int64_t offset = 0;
  for (const auto& [atom, size] : view.getOffset().terms) {
    if (atom.kind != Atom::Kind::One || !size.isConstant()) return std::nullopt;
    offset += size.factor;
  }
  return offset;
}

// A gather writes one part of an array while a product reads another.
std::optional<Size> elementsTouchedThrough(mlir::OpOperand& operand) {
  mlir::Operation* op = operand.getOwner();
  if (auto gather = llvm::dyn_cast<AllGatherOp>(op)) {
    if (&operand != &gather.getOutMutable() || gather.getCount()) return std::nullopt;
    const Cut cut = gather.getCut();
    return cut.outer * cut.dim.extent() * cut.inner;
  }
  auto product = llvm::dyn_cast<MatmulOp>(op);
  if (!product || &operand != &product.getAMutable() || product.getBatch() != 1 ||
      product.getTransposeA() || product.getCut()) {
    return std::nullopt;
  }
  return product.getM() * product.getPitchA();
}

}  // namespace

std::optional<int64_t> partOf(mlir::Operation* op) {
  const auto number =
      llvm::dyn_cast_if_present<mlir::IntegerAttr>(op->getDiscardableAttr(kPartAttr));
  return number ? std::optional(number.getInt()) : std::nullopt;
}

void setPart(mlir::Operation* op, int64_t number) {
  op->setDiscardableAttr(kPartAttr, mlir::Builder(op->getContext()).getI64IntegerAttr(number));
}

Touches touchesOf(mlir::Operation* op, int64_t turn) {
  Touches touches;
  llvm::SmallVector<mlir::MemoryEffects::EffectInstance, 8> effects;
  op->walk([&](mlir::MemoryEffectOpInterface each) { each.getEffects(effects); });
  for (const mlir::MemoryEffects::EffectInstance& effect : effects) {
    auto* operand = effect.getEffectValue<mlir::OpOperand*>();
    if (operand == nullptr) continue;
    Touch& touch = touches.emplace_back(Touch{
        bufferOf(operand->get(), turn), llvm::isa<mlir::MemoryEffects::Write>(effect.getEffect())});
    const bool fillsSeat = touch.buffer.getJoint() && touch.isWritten;
    if (!partOf(operand->getOwner()) && !fillsSeat) continue;
    const std::optional<Size> count = elementsTouchedThrough(*operand);
    const std::optional<int64_t> offset = constantOffsetOf(resolve(operand->get(), turn));
    if (!count || !offset) continue;
    const int64_t width = byteWidth(touch.buffer.getElement());
    touch.bytes = {*offset * width, (*offset + count->largest()) * width};
  }
  return touches;
}

bool clash(llvm::ArrayRef<Touch> some, llvm::ArrayRef<Touch> others) {
  for (const Touch& one : some) {
    for (const Touch& other : others) {
      if (one.buffer == other.buffer && (one.isWritten || other.isWritten) &&
          one.bytes.begin < other.bytes.end && other.bytes.begin < one.bytes.end) {
        return true;
      }
    }
  }
  return false;
}

bool isLongCall(mlir::Operation* op) {
  return llvm::isa<MatmulOp, GroupedMatmulOp, AttentionOp, AttentionGradientOp, PagedAttentionOp,
                   RecurrentOp, RecurrentGradientOp>(op);
}

bool ownsStream(mlir::Operation* op) { return op->getNumRegions() > 0 && !llvm::isa<StartOp>(op); }

}  // namespace partita::backend::step
