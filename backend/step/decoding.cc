#include "backend/step/decoding.h"

#include "backend/kernels/cuda_shape.h"
#include "runtime/kernels/few_rows.h"
#include "runtime/kernels/paged_problem.h"

namespace partita::backend::step {
namespace {

bool isHalf(mlir::Value operand) {
  return elementOf(operand) == DType::BF16 || elementOf(operand) == DType::F16;
}

// The count of tokens or of sequences that a generation step is given, if there is one.
Size varyingPartOf(const Size& size) {
  Size part;
  for (const Symbol& symbol : size.symbols) {
    if (symbol.dim.varies()) part = part * Size(symbol);
  }
  return part;
}

llvm::SmallVector<MadeOperand, 2> operandsOf(PagedAttentionOp call) {
  const auto width = static_cast<int64_t>(call.getWidth());
  if (call.getTokenCount() || !isHalf(call.getOut()) || !kernels::decodesWithMakers(width)) {
    return {};
  }
  const auto ifDense = [&](mlir::Value buffer, const Strides& strides, const Strides& sizes) {
    Size count = width;
    for (auto [stride, size] : llvm::zip(llvm::reverse(strides), llvm::reverse(sizes))) {
      if (size != 1 && stride != count) return MadeOperand();
      count = count * size;
    }
    return strides.front() == count ? MadeOperand{buffer, count, width} : MadeOperand();
  };
  return {ifDense(call.getQuery(), call.getQueryStrides(), {call.getHeads(), call.getGroups()}),
          ifDense(call.getKey(), call.getKeyStrides(), {call.getHeads()})};
}

}  // namespace

bool suitsFewRows(MatmulOp product) {
  // The kernel reads the weights before earlier kernels have ended, so nothing may write them.
  return !varyingPartOf(product.getM()).isConstant() && product.getBatch() == 1 &&
         !product.getCut() && !product.getAccumulates() && !product.getTransposeA() &&
         product.getTransposeB() && isHalf(product.getA()) &&
         bufferOf(product.getB()).getKind() == BufferKind::Weight &&
         (!product.getK().isConstant() || product.getK().isMultipleOf(kernels::kFewRowsRun));
}

llvm::SmallVector<MadeOperand, 2> operandsToMake(mlir::Operation* call) {
  if (auto attention = llvm::dyn_cast<PagedAttentionOp>(call)) return operandsOf(attention);
  auto product = llvm::dyn_cast<MatmulOp>(call);
  if (!product || !suitsFewRows(product) || product.getPitchA() != product.getK() ||
      product.getM() != varyingPartOf(product.getM()) ||
      !kernels::makesOwnRows(1, product.getK().largest())) {
    return {};
  }
  return {{product.getA(), product.getK(), product.getK()}};
}

int makerThreadsOf(mlir::Operation* call) {
  return llvm::isa<MatmulOp>(call) ? kernels::kFewRowsThreads : kernels::kPagedMakerThreads;
}

bool canMake(LaunchOp launch, const MadeOperand& operand) {
  const Kernel& kernel = launch.getKernel();
  const auto result = llvm::find_if(kernel.parameters, std::mem_fn(&KernelParameter::isWritten));
  const auto store = std::ranges::find(kernel.body, Opcode::Store, &Instruction::opcode);
  if (launch.copies() != 1 || kernel.parts.size != 1 || kernel.limit.exists() ||
      kernel.has(Opcode::Scan) || kernel.has(Opcode::ColumnSum) ||
      std::ranges::count(kernel.parameters, true, &KernelParameter::isWritten) != 1 ||
      std::ranges::count(kernel.body, Opcode::Store, &Instruction::opcode) != 1 ||
      launch->getOperand(result - kernel.parameters.begin()) != operand.buffer) {
    return false;
  }
  std::vector<Loop> loops = kernel.rows;
  llvm::append_range(loops, kernel.columns);
  Affine position;
  for (const Loop& loop : loops) position = position * loop.size + Affine::ofLoop(loop.id);
  const Size count = countOf(loops);
  const CudaShape shape = chooseCudaShape(kernel);
  const Size unit = shape.rowThreads == 0 ? Size(shape.lanes) : countOf(kernel.columns);
  return store->index == position && count == varyingPartOf(count) * operand.count &&
         !shape.hasTail && !shape.hasWideOffsets && quotientOf(operand.run, unit).has_value();
}

mlir::LogicalResult FusedOp::verify() {
  mlir::Block& body = *getBody();
  if (body.empty()) return emitOpError("must hold a call");
  const auto operands = operandsToMake(&body.back());
  for (mlir::Operation& op : llvm::drop_end(body)) {
    auto launch = llvm::dyn_cast<LaunchOp>(op);
    if (!launch) return emitOpError("cannot hold a ") << op.getName() << " before its call";
    if (llvm::none_of(operands, std::bind_front(canMake, launch))) {
      return emitOpError("holds a launch that its call cannot run");
    }
  }
  if (operands.empty()) return emitOpError("must end in a call that can make an operand");
  return mlir::success();
}

// What the launches write never leaves the chip.
Work FusedOp::work() {
  Work work = llvm::cast<Statement>(getBody()->back()).work();
  for (LaunchOp launch : getBody()->getOps<LaunchOp>()) {
    const Work own = launch.work();
    work.readBytes += own.readBytes - own.writtenBytes;
  }
  return work;
}

}  // namespace partita::backend::step
