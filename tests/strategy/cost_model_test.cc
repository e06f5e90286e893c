#include "strategy/cost_model.h"

#include "strategy/mesh.h"
#include "tests/strategy/refusals.h"

namespace partita {
namespace {

using enum ReshardKind;

CostModel modelOf(const char* cluster, int64_t devices) {
  return {clusterNamed(cluster), meshFor(devices, clusterNamed(cluster))};
}

TEST(Cluster, PresetsAreUsableAndAnUnknownNameListsThem) {
  for (const Cluster& cluster : clusterPresets()) EXPECT_EQ(findFault(cluster), "");
  EXPECT_THAT([] { clusterNamed("h900"); },
              testing::isRefusedWith("h900", "h100, h200, a100, cpu"));
}

TEST(Mesh, IsThePrimeFactorsWithThoseInsideANodeLast) {
  Cluster cluster = clusterNamed("h100");
  EXPECT_EQ(meshFor(1, cluster).sizes, Shape());
  EXPECT_EQ(meshFor(7, cluster).sizes, Shape({7}));
  EXPECT_EQ(meshFor(48, cluster).sizes, Shape({3, 2, 2, 2, 2}));
  cluster.links.front().devices = 6;
  EXPECT_EQ(meshFor(12, cluster).sizes, Shape({2, 3, 2}));
}

// The times are those of nccl-tests, as ai-dynamo/aiconfigurator and Azure/AI-benchmarking-guide
// publish them.
TEST(CostModel, CollectivesAreNearPublishedTimes) {
  struct Run {
    const char* cluster;
    int64_t devices;
    ReshardKind kind;
    int64_t bytes;
    double microseconds;
  };
  for (const Run& run : std::vector<Run>{{"h100", 8, AllReduce, 1 << 10, 15.6},
                                         {"h100", 8, AllReduce, 1 << 26, 324.53},
                                         {"h100", 8, AllGather, 1 << 29, 1401.5},
                                         {"h100", 8, ReduceScatter, 1 << 20, 14.64},
                                         {"h100", 8, AllToAll, 1 << 26, 221.29},
                                         {"h100", 2, AllReduce, 1 << 29, 1686.44},
                                         {"a100", 4, AllGather, 1 << 29, 2102.0},
                                         {"a100", 16, AllReduce, 1 << 30, 10952.4},
                                         {"a100", 16, AllToAll, 1 << 30, 26630.5}}) {
    const CostModel model = modelOf(run.cluster, run.devices);
    EXPECT_NEAR(model.collectiveSeconds(run.kind, model.mesh().allAxes(), run.bytes) * 1e6,
                run.microseconds, 0.2 * run.microseconds);
  }
}

TEST(CostModel, AGroupAcrossNodesIsSlowerThanOneInsideANode) {
  const CostModel model = modelOf("h100", 16);
  EXPECT_GT(model.collectiveSeconds(AllReduce, {0}, 1 << 26),
            5 * model.collectiveSeconds(AllReduce, {1}, 1 << 26));
  const CostModel oneNode = modelOf("h100", 6);
  EXPECT_LT(oneNode.collectiveSeconds(AllReduce, {0}, 1 << 26),
            2 * oneNode.collectiveSeconds(AllReduce, {1}, 1 << 26));
}

TEST(CostModel, StridedAndUnevenGathersGoThroughStaging) {
  const CostModel model = modelOf("h100", 2);
  const auto staging = [&](const Layout& from, const Shape& shape) {
    return model.stepCost(routeOf(model.mesh(), from, Layout::whole(2)).at(0), shape, 4)
        .stagingBytes;
  };
  EXPECT_EQ(staging({{{0}, {}}}, {4, 6}), 0);
  EXPECT_EQ(staging({{{}, {0}}}, {1, 6}), 0);
  EXPECT_EQ(staging({{{}, {0}}}, {4, 6}), 96);
  EXPECT_EQ(staging({{{0}, {}}}, {5, 6}), 120);
}

}  // namespace
}  // namespace partita
