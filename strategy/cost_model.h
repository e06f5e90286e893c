#pragma once

#include "base/reshard_step.h"
#include "strategy/cluster.h"

namespace partita {

// What one device does for one op.
struct KernelWork {
  double launches = 0;     // Its fixed cost, in smallest kernels.
  double bytes = 0;        // Read and written.
  double scalarFlops = 0;  // Outside matrix products.
  double productFlops = 0;
  bool isHalf = false;    // Whether the products are in f16 or bf16.
  double efficiency = 1;  // The share of the cluster's rate that the products reach.
};

// One step of a reshard, which suits a tensor of any shape.
struct RouteStep {
  ReshardStep step;
  Layout from, to;
};

// planReshard's moves, described.
std::vector<RouteStep> routeOf(const Mesh& mesh, const Layout& from, const Layout& to);

struct StepCost {
  double seconds = 0;
  int64_t fromBytes = 0;  // Of the largest slice before it,
  int64_t toBytes = 0;    // and after.
  int64_t stagingBytes = 0;
};

// A roofline for kernels, and latency and bandwidth for each level of links. Nothing overlaps.
class CostModel {
 public:
  CostModel(Cluster cluster, Mesh mesh);

  const Mesh& mesh() const { return mesh_; }
  const Cluster& cluster() const { return cluster_; }

  double kernelSeconds(const KernelWork& work) const;
  // `bytes` is the larger of one rank's input and output.
  double collectiveSeconds(ReshardKind kind, const Axes& group, int64_t bytes) const;
  StepCost stepCost(const RouteStep& route, const Shape& shape, int64_t elementBytes) const;
  // Of the largest slice.
  int64_t localElements(const Layout& layout, const Shape& shape) const;

 private:
  bool isContiguous(const Layout& coarse, const Layout& fine, const Shape& shape, int dim) const;

  Cluster cluster_;
  Mesh mesh_;
  std::vector<size_t> linkOfAxis_;
};

}  // namespace partita
