#pragma once

// Between users' tuples, which count slices of an op's declared dimensions, and counts of slices of
// its factors.

#include "passes/plan/facts/graph_facts.h"
#include "strategy/plan/plan.h"

namespace partita::passes {

Tuples tuplesOf(const OpFacts& op, const Shape& counts);

// With the keys cut as the queries are, if that makes a ring.
Shape ringCountsOf(const GraphFacts& graph, const OpFacts& op, Shape counts);

// Whether there is a tuple for each operand and a count for each of its dimensions.
bool hasFormOf(const OpFacts& op, const Tuples& tuples);

struct FittedCounts {
  Shape counts;               // One a factor. They give the same tuples back.
  std::string fault;          // Why there are none.
  bool lacksDevices = false;  // Whether that is their number.
};

FittedCounts fitCounts(const GraphFacts& graph, const OpFacts& op, const Tuples& given,
                       int64_t devices);

// One or two legal strategies near illegal tuples: "((2,4),(4,1)) or ((2,2),(2,1))".
std::string suggestTuples(const GraphFacts& graph, const OpFacts& op, const Tuples& tuples,
                          int64_t devices);

// Shares `count` slices among dimension classes that act as one dimension, outermost first.
Shape spreadCount(const GraphFacts& graph, const std::vector<int>& classes, int64_t count);

}  // namespace partita::passes
