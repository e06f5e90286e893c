#pragma once

#include "base/program/ring.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// An attention op's factors by what they do. Together they are all of them.
struct AttentionFactors {
  Factors shared;      // Batch and heads: keys or values differ along these.
  Factors groups;      // Query heads that share their keys and values.
  Factors queries;     // Positions, ascending.
  Factors keys;        // Positions, ascending.
  Factors keyWidth;    // Summed in query . key.
  Factors valueWidth;  // Only the values and the result have these.

  // One query each.
  Factors rows() const { return joined(joined(shared, groups), queries); }
  // The same, in the order in which dropout counts them, which no transpose changes.
  Factors drawnRows() const { return joined(joined(sorted(shared), sorted(groups)), queries); }
};

struct AttentionTraits {
  double scale = 1;
  bool isCausal = false;
  int64_t window = 0;
  bool hasMask = false;
  double softCap = 0;  // 0 for none.
  double dropout = 0;
  // How many operands come before the integers: query, key, value, and any mask and sinks.
  size_t plainOperands = 0;
  // The indices of those operands that the op has.
  std::optional<size_t> queryDocuments, keyDocuments, seeds;
};

// The first two take paged attention too. The cap is 0 if the op has none.
double softCapOf(mlir::Operation* op);
std::string findSoftCapFault(mlir::Operation* op);
double softCapped(double score, double cap);

// These take an attention op or its gradient.
AttentionFactors factorsOf(mlir::Operation* op);
AttentionTraits traitsOf(mlir::Operation* op);
// How many of its operands are documents or seeds.
size_t countIntegerOperands(mlir::Operation* op);
// In those operands, or in its dropout.
std::string findIntegerOperandFault(mlir::Operation* op, const FactorRule& rule);
// The seeds are in the op's own factors.
void addSeeds(mlir::Operation* op, const Term& seeds);

// Those of the gradient of the query, the key or the value, in no special order.
Factors gradientFactors(const AttentionFactors& factors, size_t operand);

// The outermost positions of the keys may go round the ranks that split those of the queries.
std::optional<RingRule> ringRuleOf(const FactorRule& rule, const AttentionFactors& factors);
// For an op whose rule has a ring.
RingSchedule ringScheduleOf(mlir::Operation* op, const FactorRule& rule,
                            const AttentionFactors& factors, int64_t members);

// Whether the fused kernels can run it, under its strategy if it has one.
bool suitsAttentionKernels(AttentionOp op);

}  // namespace partita::ir
