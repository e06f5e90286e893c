#pragma once

// What a generation step's graph has that others lack. See docs/generation.md.

#include "base/program/generation.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// The labels of its inputs, which are sections of a BatchLayout until they are packed into one.
constexpr llvm::StringLiteral kTokenIdsInput = "input_ids";
constexpr llvm::StringLiteral kPositionsInput = "position_ids";
constexpr llvm::StringLiteral kLastTokensInput = "last_tokens";
constexpr llvm::StringLiteral kSequencesInput = "sequences";
constexpr llvm::StringLiteral kPagesInput = "pages";
constexpr llvm::StringLiteral kBatchInput = "batch";

// Nothing for any other graph. The offsets are not kept, and 0 cache pages leave that open.
std::optional<ProgramGeneration> generationOf(mlir::ModuleOp graph);
void setGeneration(mlir::ModuleOp graph, const ProgramGeneration& generation);

// What the size of a dimension is. If it is one of a step's counts, its type holds the limit.
enum class Count { Fixed, Tokens, Sequences };

// Of the first dimension of the op's result, and so of every dimension in its class.
Count countOf(mlir::Operation* op);
void setCount(mlir::Operation* op, Count count);

enum PagedOperand {
  kNewQuery,
  kNewKey,
  kNewValue,
  kKeyCache,
  kValueCache,
  kSequences,
  kPages,
  kPagedSinks
};

// Paged attention's factors by what they do, each ascending. The two tables have the rest.
struct PagedFactors {
  Factors tokens;
  Factors heads;   // Of keys and values.
  Factors groups;  // Query heads that share one of those.
  Factors keyWidth, valueWidth;
  Factors slots;  // A cache's pages, then the tokens of a page.
};

PagedFactors pagedFactorsOf(PagedAttentionOp op);

}  // namespace partita::ir
