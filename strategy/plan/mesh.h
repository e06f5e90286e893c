#pragma once

#include "base/layout/layout.h"
#include "strategy/plan/cluster.h"

namespace partita {

constexpr int64_t kMaxDevices = int64_t{1} << 20;

// Largest first.
Shape primeFactorsOf(int64_t number);
// Ascending.
Shape divisorsOf(int64_t number);

// The prime factors of the device count, with those that fit within the nearest links last.
Mesh meshFor(int64_t devices, const Cluster& cluster);

// Removes from `free` the nearest axes that make `count` slices, which must divide their size.
Axes takeAxes(const Mesh& mesh, Axes& free, int64_t count);
// The same for several counts; the last gets the nearest axes.
std::vector<Axes> takeAxes(const Mesh& mesh, Axes& free, const Shape& counts);

// How many slices each list of axes makes.
Shape countsOf(const Mesh& mesh, const std::vector<Axes>& axes);

// Whether all are axes of the mesh, and none comes twice.
bool areDistinctAxes(const Mesh& mesh, const std::vector<Axes>& axes);

}  // namespace partita
