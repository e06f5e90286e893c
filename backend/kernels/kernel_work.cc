// Counts what a kernel moves and computes. What it reads again is taken to be in a cache.

#include "backend/kernels/kernel.h"
#include "base/program/routing.h"

namespace partita::backend {
namespace {

// The hardware's instructions for one of the kernel's. docs/cost-model.md says where they are from.
double lengthOf(const Instruction& instruction) {
  constexpr double kCostly = 12;  // A range reduction and a polynomial.
  constexpr double kHash = 22;    // Three 64-bit products, and shifts, on 32-bit lanes.
  if (instruction.opcode != Opcode::Apply) return 1;
  if (instruction.function == Function::Hash) return kHash;
  return isCostly(instruction.function) ? kCostly : 1;
}

}  // namespace

double RowLimit::assumedShare() const {
  const Routing token{1, slots, experts};
  return token.assumedRows(allExperts) / static_cast<double>(token.mostRows());
}

Work workOf(const Kernel& kernel) {
  std::vector<Loop> loops = kernel.rows;
  llvm::append_range(loops, kernel.columns);
  loops.push_back(kernel.parts);
  Work work{.kind = Work::Kind::Kernel};
  std::vector<uint64_t> changesWith;  // For each instruction, a bit for each loop.
  std::map<std::pair<int, Opcode>, double> touched;
  const uint64_t ofColumns = ((uint64_t{1} << kernel.columns.size()) - 1) << kernel.rows.size();
  for (const Instruction& instruction : kernel.body) {
    uint64_t bits = 0;
    for (int input : instruction.inputs()) bits |= changesWith[input];
    double count = 1;
    for (auto [at, loop] : llvm::enumerate(loops)) {
      if (!instruction.index.strideOf(loop.id).terms.empty()) bits |= uint64_t{1} << at;
      if ((bits >> at & 1) != 0) count *= static_cast<double>(loop.size.usual());
    }
    changesWith.push_back(instruction.opcode == Opcode::Reduce ? bits & ~ofColumns : bits);
    // A column sum's part follows from its row.
    const bool isColumnSum = instruction.opcode == Opcode::ColumnSum;
    work.instructions += isColumnSum ? count / static_cast<double>(kernel.parts.size.usual())
                                     : count * lengthOf(instruction);
    if (instruction.isAccess() || isColumnSum) {
      touched[{instruction.buffer, instruction.opcode}] += count;
    }
  }
  for (const auto& [access, count] : touched) {
    const KernelParameter& parameter = kernel.parameters[access.first];
    const auto whole = static_cast<double>(parameter.count().usual());
    (access.second == Opcode::Load ? work.readBytes : work.writtenBytes) +=
        std::min(count, whole) * static_cast<double>(byteWidth(parameter.type));
  }
  if (!kernel.limit.exists()) return work;
  for (double* sum : {&work.readBytes, &work.writtenBytes, &work.instructions})
    *sum *= kernel.limit.assumedShare();
  return work;
}

}  // namespace partita::backend
