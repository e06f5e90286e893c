#pragma once

// The ways to split an expert layer. All its ops take the same one.

#include "passes/plan/constraints/decisions.h"

namespace partita::passes {

ir::Strategy strategyUnder(const ExpertSplit& split, const OpFacts& op);
// The one that gives the op this strategy.
ExpertSplit splitOf(const OpFacts& op, const ir::Strategy& strategy);
// Shares the axes among classes that act as one dimension, after any that they have.
void addAxes(const GraphFacts& graph, const Mesh& mesh, const std::vector<int>& classes, Axes axes,
             ExpertSplit& split);

// The experts take any number of the nearest devices, or the pinned number. What they leave of the
// free group goes to the inner width, to the tokens or to nothing, and the tokens keep the rest of
// their axes. Or the inner width takes all of the free group, and the experts the next devices.
// `strategies` are the ops' if only the batch and the sequence are split.
std::vector<ExpertSplit> expertSplitsBeside(const Decisions& decisions, const ExpertLayer& layer,
                                            const std::vector<ir::Strategy>& strategies,
                                            const Axes& free);
// The same where the other ops give each of these groups to any factor. The nearest is last.
std::vector<ExpertSplit> expertSplitsOver(const Decisions& decisions, const ExpertLayer& layer,
                                          const std::vector<Axes>& groups);

// Whether the op is open, and another of its expert layer is not. It is then split like that one.
bool followsPinnedOp(const Decisions& decisions, size_t op);
// Decides the expert layers whose ops are all open, up to the choice among their splits.
void applyExpertRoles(const Roles& roles, Decisions& decisions);

// Says which ops keep their own pins in spite of --expert-parallel.
void notePinnedExperts(Decisions& decisions);

// Refuses an --expert-parallel for a model that has no experts.
void checkExpertParallel(const PlanRequest& request, const GraphFacts& graph);

}  // namespace partita::passes
