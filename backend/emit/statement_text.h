#pragma once

#include "backend/emit/printer.h"
#include "backend/step/dialect.h"
#include "base/support/error.h"

namespace partita::backend {

// A step's distinct kernels, each printed once.
class KernelTable {
 public:
  struct Entry {
    std::string name;
    KernelSource source;
    // A kernel has one form, so that the source does not depend on how its launches are grouped.
    bool isBatched = false;
    std::map<int, KernelSource> makers;  // By the threads of their blocks.

    std::string makerName(int threads) const { return concat(name, "_by", threads); }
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
  std::function<std::string(mlir::OpOperand&)> address;
  bool mayPackB = false;
  std::string moreArguments = {};  // Of a call in a `step.fused`.
};

// The call for any statement but a start or a fused one.
std::string statementText(mlir::Operation* statement, const StatementContext& context);

// `contextOf` serves each of its statements.
std::string fusedText(step::FusedOp fused,
                      llvm::function_ref<StatementContext(size_t place)> contextOf);

inline const char* laneText(Stream stream) {
  return stream == Stream::Urgent ? "runtime::Lane::Urgent" : "runtime::Lane::Side";
}

}  // namespace partita::backend
