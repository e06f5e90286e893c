#pragma once

#include "backend/emit/printer.h"
#include "backend/step/dialect.h"

namespace partita::backend {

// A step's distinct kernels, each printed once.
class KernelTable {
 public:
  struct Entry {
    std::string name;
    KernelSource source;
    // A kernel has one form, so that the source does not depend on how its launches are grouped.
    bool isBatched = false;
  };

  KernelTable(step::ProgramOp program, Target target);

  const Entry& of(step::LaunchOp launch) const { return entries_.at(launch.getKernelAttr()); }
  const std::string& definitions() const { return definitions_; }

 private:
  llvm::DenseMap<mlir::Attribute, Entry> entries_;
  std::string definitions_;
};

struct StatementContext {
  Target target = Target::Cpu;
  const KernelTable& kernels;
  std::set<Symbol>& symbols;  // Gains those that the text uses.
  llvm::function_ref<std::string(mlir::OpOperand&)> address;
  bool mayPackB = false;
};

// The call for any statement but a start.
std::string statementText(mlir::Operation* statement, const StatementContext& context);

inline const char* laneText(Stream stream) {
  return stream == Stream::Urgent ? "runtime::Lane::Urgent" : "runtime::Lane::Side";
}

}  // namespace partita::backend
