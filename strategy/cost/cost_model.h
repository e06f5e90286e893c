#pragma once

#include "base/layout/reshard_step.h"
#include "strategy/plan/cluster.h"

namespace partita {

// What one device does in a generated kernel.
struct KernelWork {
  double launches = 0;    // Its fixed cost, in smallest kernels.
  double bytes = 0;       // Read and written.
  double operations = 0;  // Instructions of one lane.
};

// `batch` products of [m,k] and [k,n] on one device.
struct ProductWork {
  int64_t batch = 1, m = 1, n = 1, k = 1;
  bool isHalf = false;  // Whether the operands are f16 or bf16.
  double readBytes = 0, writtenBytes = 0;
  int64_t alignment = 0;  // In elements: what divides the length of every matrix's rows. 0 is any.
  bool isRagged = false;  // `m` is the mean of counts that differ from one product to the next.
  bool isFp8 = false;     // The operands are, and `isHalf` is set too.
};

// Fused attention on one device.
struct AttentionWork {
  int64_t heads = 1;  // Of queries, over the whole batch.
  int64_t queries = 1, keys = 1, keyWidth = 1, valueWidth = 1;
  double visibleShare = 1;  // Of the scores, under causality.
  bool isHalf = false;
  double bytes = 0;  // That the forward pass reads and writes.
  // Documents' lengths are not known when planning, so a packed row counts as one.
  bool isPacked = false;
  bool drops = false;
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

// Two stages trade what they sum; more go round a ring twice.
constexpr int64_t sendsInStageSum(int64_t stages) { return std::min<int64_t>(stages - 1, 2); }

// A roofline for kernels, and latency and bandwidth for each level of links. docs/cost-model.md has
// the formulas and their errors.
// The elements of a narrow weight take a fraction of a byte.
inline int64_t bytesFor(int64_t elements, double elementBytes) {
  return static_cast<int64_t>(static_cast<double>(elements) * elementBytes);
}

class CostModel {
 public:
  // `mesh` is one stage's. A collective costs what it does in the stage that lies worst.
  CostModel(Cluster cluster, Mesh mesh, int64_t stages = 1);

  const Mesh& mesh() const { return mesh_; }
  const Cluster& cluster() const { return cluster_; }

  double kernelSeconds(const KernelWork& work) const;
  // With what a generated kernel loses against a copy.
  double generatedSeconds(KernelWork work) const;
  double copySeconds(int64_t bytes) const;
  double productSeconds(const ProductWork& work) const;
  double attentionSeconds(const AttentionWork& work) const;
  double attentionGradientSeconds(const AttentionWork& work) const;

  // `bytes` is the larger of one rank's input and output. A collective that is `bucketedShare` of
  // all that travels in buckets with it pays only its part of a bucket's latency.
  double collectiveSeconds(ReshardKind kind, const Axes& group, int64_t bytes,
                           double bucketedShare = 0) const;
  StepCost stepCost(const RouteStep& route, const Shape& shape, double elementBytes,
                    double bucketedShare = 0) const;
  // Every rank of a stage sends `bytes` to its peer in another.
  double sendSeconds(int64_t fromStage, int64_t toStage, int64_t bytes) const;
  // The same between the neighbours that lie worst; 0 with one stage.
  double slowestSendSeconds(int64_t bytes) const;
  // An all-reduce among so many stages.
  double stageSumSeconds(int64_t stages, int64_t bytes) const;

  // What a step is still charged for a transfer that runs beside `windowSeconds` of kernels.
  double exposedSeconds(double communicationSeconds, double windowSeconds) const;

  // Of the largest slice.
  int64_t localElements(const Layout& layout, const Shape& shape) const;

 private:
  int64_t devices() const { return stages_ * mesh_.deviceCount(); }
  bool isContiguous(const Layout& coarse, const Layout& fine, const Shape& shape, int dim) const;
  double sendSeconds(const Link& link, int64_t bytes) const;
  double rampSeconds(double movingSeconds) const;

  Cluster cluster_;
  Mesh mesh_;
  int64_t stages_;
  std::vector<size_t> linkOfAxis_;
};

}  // namespace partita
