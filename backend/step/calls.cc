// Launches and library calls: what each must hold, and what it costs.

#include <numeric>

#include "backend/graph/ring_work.h"
#include "backend/step/dialect.h"

namespace partita::backend::step {
namespace {

double bytesOf(mlir::Value operand, const Size& count) {
  return operand ? static_cast<double>(count.usual() * byteWidth(elementOf(operand))) : 0;
}

// Of one row.
int64_t wordsOf(mlir::Value operand, const NarrowRows& rows) {
  return rows.rowBytes() / byteWidth(elementOf(operand));
}

// Absent operands pass.
mlir::LogicalResult verifyElements(mlir::Operation* op, mlir::Value like,
                                   std::initializer_list<mlir::Value> operands) {
  for (const mlir::Value operand : operands) {
    if (!operand || elementOf(operand) == elementOf(like)) continue;
    return op->emitOpError("takes ")
           << nameOf(elementOf(like)) << " where it is given " << nameOf(elementOf(operand));
  }
  return mlir::success();
}

template <class Op>
mlir::LogicalResult verifyAttention(Op op) {
  if (static_cast<bool>(op.getBias()) != op.getBiasStrides().has_value()) {
    return op.emitOpError("must have a bias and its strides, or neither");
  }
  const auto areAlike = [](std::initializer_list<bool> given) { return llvm::all_equal(given); };
  if (!areAlike({static_cast<bool>(op.getQueryDocuments()), static_cast<bool>(op.getKeyDocuments()),
                 op.getQueryDocumentStrides().has_value(),
                 op.getKeyDocumentStrides().has_value()})) {
    return op.emitOpError("must have both sides' documents and their strides, or none");
  }
  if (!areAlike({static_cast<bool>(op.getSeeds()), op.getSeedStrides().has_value(),
                 op.getDropout().has_value()})) {
    return op.emitOpError("must have seeds, their strides and a rate of dropout, or none");
  }
  const auto holds = [](mlir::Value integers, DType type) {
    return !integers || elementOf(integers) == type;
  };
  if (!holds(op.getQueryDocuments(), DType::I32) || !holds(op.getKeyDocuments(), DType::I32) ||
      !holds(op.getSeeds(), DType::I64)) {
    return op.emitOpError("takes its documents in i32, and its seeds in i64");
  }
  for (const mlir::NamedAttribute attribute : op->getAttrDictionary()) {
    const auto strides = llvm::dyn_cast<StridesAttr>(attribute.getValue());
    if (!strides || strides.getValue().size() == 4) continue;
    return op.emitOpError("needs four ") << attribute.getName();
  }
  return verifyElements(op, op.getOut(), {op.getQuery(), op.getKey(), op.getValue()});
}

// The forward pass's operands are read, and its result is written.
template <class Op>
Work attentionWork(Op op, Work::Kind kind) {
  const Size heads = op.getBatch() * op.getHeads(), queryHeads = heads * op.getGroups();
  Work work{.kind = kind,
            .readBytes = bytesOf(op.getQuery(), queryHeads * op.getQueries() * op.getKeyWidth()) +
                         bytesOf(op.getKey(), heads * op.getKeys() * op.getKeyWidth()) +
                         bytesOf(op.getValue(), heads * op.getKeys() * op.getValueWidth()),
            .writtenBytes = bytesOf(op.getOut(), queryHeads * op.getQueries() * op.getValueWidth()),
            .batch = queryHeads.usual(),
            .m = op.getQueries().usual(),
            .n = op.getKeys().usual(),
            .k = op.getKeyWidth().usual(),
            .valueWidth = op.getValueWidth().usual(),
            // A cap keeps it from the library, and the runtime's own kernels work in f32.
            .isHalf = elementOf(op.getOut()) != DType::F32 && !op.getSoftCap(),
            .isPacked = static_cast<bool>(op.getKeyDocuments()),
            .drops = static_cast<bool>(op.getSeeds())};
  if (kind == Work::Kind::AttentionGradient) {
    // It also reads the result, its gradient and the statistics, and writes three gradients.
    const double result = std::exchange(work.writtenBytes, work.readBytes);
    work.readBytes += 2 * result + bytesOf(op.getStatistics(), queryHeads * op.getQueries());
  }
  if (const std::optional<Strides> strides = op.getBiasStrides()) {
    Size count = op.getKeys();
    const Size sizes[] = {op.getBatch(), op.getHeads(), op.getGroups(), op.getQueries()};
    for (auto [size, stride] : llvm::zip(sizes, *strides)) count = count * (stride == 0 ? 1 : size);
    work.readBytes += bytesOf(op.getBias(), count);
  }
  // The rank with the last queries sees the most.
  if (op.getCausal() && work.n > 0) {
    work.visibleShare =
        1 - std::min(static_cast<double>(work.m) / static_cast<double>(work.n), 1.0) / 2;
  }
  if (op.getHasRemainders() && !op.getFirstQuery().value_or(Affine()).terms.empty())
    maskOffDiagonal(work, static_cast<int64_t>(op.getWindow()));
  return work;
}

}  // namespace

mlir::LogicalResult LaunchOp::verify() {
  const std::vector<KernelParameter>& parameters = getKernel().parameters;
  if (getBuffers().empty() || getBuffers().size() % parameters.size() != 0) {
    return emitOpError("has ") << getBuffers().size() << " buffers for " << parameters.size()
                               << " parameters";
  }
  for (auto [at, operand] : llvm::enumerate(getBuffers())) {
    const KernelParameter& parameter = parameters[at / copies()];
    BufferOp buffer = bufferOf(operand);
    if (buffer.getElement() == parameter.type &&
        buffer.getBytes() / byteWidth(parameter.type) >= parameter.storedCount) {
      continue;
    }
    return emitOpError("takes ") << parameter.storedCount << " of " << nameOf(parameter.type)
                                 << " from " << buffer.getLabel() << ", which has "
                                 << buffer.getBytes() << " bytes of "
                                 << nameOf(buffer.getElement());
  }
  const llvm::ArrayRef<int32_t> pairs = getOverwrites().value_or(llvm::ArrayRef<int32_t>());
  for (auto [at, parameter] : llvm::enumerate(pairs)) {
    if (copies() == 1 && pairs.size() % 2 == 0 && parameter >= 0 && parameter < parameters.size() &&
        parameters[parameter].isWritten == (at % 2 == 0)) {
      continue;
    }
    return emitOpError("can only overwrite an operand with a result, in a launch of one copy");
  }
  return mlir::success();
}

void LaunchOp::getEffects(llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>& effects) {
  const std::vector<KernelParameter>& parameters = getKernel().parameters;
  const size_t each = copies();
  for (mlir::OpOperand& operand : getOperation()->getOpOperands()) {
    if (parameters[operand.getOperandNumber() / each].isWritten) {
      effects.emplace_back(mlir::MemoryEffects::Write::get(), &operand);
    } else {
      effects.emplace_back(mlir::MemoryEffects::Read::get(), &operand);
    }
  }
}

Work LaunchOp::work() {
  Work work = workOf(getKernel());
  for (double* sum : {&work.readBytes, &work.writtenBytes, &work.instructions}) {
    *sum *= static_cast<double>(copies());
  }
  return work;
}

Work CopyOp::work() {
  const double bytes = bytesOf(getOut(), getCount());
  return {.readBytes = bytes, .writtenBytes = bytes};
}

Work TransposeOp::work() {
  const double bytes = bytesOf(getOut(), getBatch() * getRows() * getColumns());
  return {.kind = Work::Kind::Kernel,
          .readBytes = bytes + bytesOf(getScales(), getBatch() * getRows()),
          .writtenBytes = bytes};
}

Work WidenOp::work() {
  const Size values = getRows() * getColumns();
  const Size read = getNarrow().isNarrow() ? getRows() * wordsOf(getIn(), getNarrow()) : values;
  return {Work::Kind::Kernel, bytesOf(getIn(), read), bytesOf(getOut(), values),
          static_cast<double>(values.usual())};
}

mlir::LogicalResult MatmulOp::verify() {
  if (!llvm::is_contained({Function::Relu, Function::GeluTanh},
                          getActivation().value_or(Function::Relu))) {
    return emitOpError("cannot apply ") << ir::stringifyFunction(*getActivation());
  }
  const bool isPart = getGroup() && getCut() && getFirst() && !getTransposeA();
  if (!isPart && (getGroup() || getCut() || getFirst() || getPacksOut())) {
    return emitOpError("needs `group`, `cut`, `first` and untransposed rows to multiply a part");
  }
  if (getAccumulates() && (getBias() || getResidual() || getActivation())) {
    return emitOpError("can only accumulate a bare product");
  }
  const bool takesCodes = isFp8(elementOf(getA())) && (getNarrowB() || isFp8(elementOf(getB())));
  if (takesCodes ? getTransposeA() || !getTransposeB() : static_cast<bool>(getScale())) {
    return emitOpError("takes FP8 only with `b` alone transposed, and a scale only with FP8");
  }
  return mlir::success(
      (takesCodes || getNarrowB() || succeeded(verifyElements(*this, getA(), {getB()}))) &&
      succeeded(verifyElements(*this, getOut(), {getBias(), getResidual()})));
}

Work MatmulOp::work() {
  const Size batch = getBatch(), m = getM(), n = getN(), k = getK();
  const Size ofB =
      getNarrowB() ? (getTransposeB() ? n : k) * wordsOf(getB(), *getNarrowB()) : k * n;
  return {.kind = Work::Kind::Product,
          .readBytes = bytesOf(getA(), batch * m * k) +
                       bytesOf(getB(), (getCut() ? 1 : batch) * ofB) + bytesOf(getBias(), n) +
                       bytesOf(getAccumulates() ? getOut() : getResidual(), batch * m * n),
          .writtenBytes = bytesOf(getOut(), batch * m * n),
          .batch = batch.usual(),
          .m = m.usual(),
          .n = n.usual(),
          .k = k.usual(),
          .isHalf = elementOf(getA()) != DType::F32,
          .alignment = std::gcd(std::gcd(getPitchA().largest(), getPitchB().largest()),
                                getPitchOut().largest()),
          .widensB = getNarrowB() && !isFp8(elementOf(getA())),
          .isFp8 = isFp8(elementOf(getA()))};
}

mlir::LogicalResult AttentionOp::verify() { return verifyAttention(*this); }
Work AttentionOp::work() { return attentionWork(*this, Work::Kind::Attention); }

mlir::LogicalResult AttentionGradientOp::verify() { return verifyAttention(*this); }
Work AttentionGradientOp::work() { return attentionWork(*this, Work::Kind::AttentionGradient); }

Work PagedAttentionOp::work() {
  return {Work::Kind::PagedAttention, getReadBytes().convertToDouble(),
          getWrittenBytes().convertToDouble(), getMultiplications().convertToDouble()};
}

Work ScatterAddOp::work() {
  const Size each = getBatch() * getWidth();
  const double read = bytesOf(getUpdates(), each * getLookups());
  const double table = bytesOf(getOut(), each * getRows());
  Work work{Work::Kind::Scatter, read, table};
  work.m = (getBatch() * getLookups()).largest();
  work.n = getWidth().largest();
  if (!getAccumulates()) return work;
  // On average: the first microbatch writes the table, and later ones change the rows they name.
  const double first =
      1 / static_cast<double>((*this)->getParentOfType<ProgramOp>().getMicrobatches());
  const double changed = (1 - first) * std::min(table, bytesOf(getOut(), each * getLookups()));
  work.readBytes += changed;
  work.writtenBytes = first * table + changed;
  return work;
}

}  // namespace partita::backend::step
