#pragma once

// The one kernel IR of both targets: scalar instructions over rows and columns.

#include "backend/graph/work.h"
#include "backend/kernels/fusion.h"

namespace partita::backend {

enum class Opcode {
  Literal,
  Position,    // The value of `index`.
  Clamp,       // `index`, brought into [0, bound).
  CheckIndex,  // An index into a table of `bound` entries; a bad one is reported to `buffer`.
  Load,
  Apply,
  Convert,
  Reduce,  // Over the columns.
  Scan,    // The sum over the columns so far.
  Store,
  ColumnSum,  // Stores the sum over its part of the rows.
};

// What changes a value.
enum class Level { Row, OuterColumn, InnerColumn };

struct Instruction {
  Opcode opcode = Opcode::Literal;
  // Floats are held as f32. A narrower type says that the value is exactly one of that type.
  DType type = DType::F32;
  std::vector<int> arguments;
  Affine index;
  Size bound;
  int buffer = -1;
  Function function = Function::Copy;
  Reduction reduction = Reduction::Sum;
  int64_t bits = 0;  // Of a literal's Scalar.
  bool wraps = false;

  // The arguments, and the values in the index.
  std::vector<int> inputs() const;
  bool isAccess() const { return opcode == Opcode::Load || opcode == Opcode::Store; }

  auto operator<=>(const Instruction&) const = default;
};

struct Loop {
  int id = 0;
  Size size;

  bool operator==(const Loop&) const = default;
};

// What a kernel's code knows of one of its buffers.
struct KernelParameter {
  DType type = DType::F32;
  std::vector<Size> extents;
  int64_t storedCount = 0;  // With padding, on the rank that has most.
  bool isWritten = false;
  bool isFaultSlot = false;

  Size count() const;
  bool operator==(const KernelParameter&) const = default;
};

struct KernelBuffer {
  Node* node = nullptr;
  bool isWritten = false;

  bool operator==(const KernelBuffer&) const = default;
};

// A kernel on routed rows stops at their count, which it reads from their table.
struct RowLimit {
  int table = -1;  // A parameter, if there is a limit.
  Size turns;      // Of the outermost loop, for each row.
  // For the share of the rows that plans assume to be in use.
  int64_t slots = 1, experts = 1, allExperts = 1;

  bool exists() const { return table >= 0; }
  double assumedShare() const;
  bool operator==(const RowLimit&) const = default;
};

struct Kernel {
  // Outermost first. There is always a column; without a reduction, just the innermost loop.
  std::vector<Loop> rows, columns;
  // Of a reduction in parts, or of column sums. It is neither a row nor a column. Else of size 1.
  Loop parts{-1, 1};
  std::vector<Instruction> body;  // Each after its inputs.
  std::vector<Level> levels;
  std::vector<KernelParameter> parameters;
  // One a parameter, until the kernel is in a step, whose launches name the buffers.
  std::vector<KernelBuffer> buffers;
  bool isBatched = false;  // Whether it takes several sets of buffers.
  RowLimit limit;

  // Returns its number.
  int add(const KernelBuffer& buffer);
  bool has(Opcode opcode) const;
  const Loop& innermost() const { return columns.back(); }
  const Loop& outermost() const { return rows.empty() ? columns.front() : rows.front(); }

  bool operator==(const Kernel&) const = default;
};

Size countOf(const std::vector<Loop>& loops);

// Its loops are not yet finished.
Kernel buildKernel(const Fusion& fusion);
// Merges the loops that are only ever used as one, and finds the levels.
void finishLoops(Kernel& kernel);
// For a finished kernel that writes only such rows, and walks them in its first loops.
void limitToRows(Kernel& kernel, const RoutedRows& rows);
Work workOf(const Kernel& kernel);

// One walk over a row's columns. There is one for each round of reductions, and one to store what
// needs the last.
struct Pass {
  std::vector<int> before;    // Row values and stores.
  std::vector<int> restored;  // Computed by an earlier pass.
  std::vector<int> inside;
  std::vector<int> reductions;
};

struct Passes {
  std::vector<Pass> passes;
  std::set<int> kept;  // What later passes restore.
};

// Unless it `keeps` values from pass to pass, each pass computes them again.
Passes planPasses(const Kernel& kernel, bool keeps);

}  // namespace partita::backend
