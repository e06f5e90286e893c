#pragma once

// Which ranks hold what, in a plan whose file may not say.

#include "strategy/plan/plan.h"

namespace partita {

constexpr std::string_view kFactorLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

inline bool hasAxes(const PlannedOp& op) { return !op.factors.empty(); }
// A tensor whose shape is not recorded has axes for each count of its slices.
bool hasAxes(const PlannedTensor& tensor);

// The dimension that each factor starts in. `shape` must not be a scalar's.
std::vector<size_t> dimensionsOfFactors(const Shape& shape, const Shape& factors);
// How many slices `layout`, which splits the tensor's factors, makes of each dimension.
Shape slicesOf(const Mesh& mesh, const PlannedTensor& tensor, const Layout& layout);

// The sizes of the factors that `op.held` splits; nothing if the file does not give them.
std::optional<Shape> resultFactorsOf(const PlannedOp& op);

// Whether every rank holds the same slice under both, whatever the meshes' order of primes.
bool placesAlike(const Mesh& firstMesh, const std::vector<Axes>& first, const Mesh& secondMesh,
                 const std::vector<Axes>& second);

}  // namespace partita
