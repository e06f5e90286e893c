#include "nlohmann/json.hpp"

#include "strategy/formats/cluster_file.h"
#include "tests/tools/partita/command.h"
#include "tools/partita/calibrate/fit.h"

namespace partita::testing {
namespace {

using ::testing::HasSubstr;

// The kernels' times were measured on an H100, and the collectives' are those of nccl-tests, as
// ai-dynamo/aiconfigurator and microsoft/mscclpp publish them.
TEST(Fit, FindsTheRatesOfKnownHardware) {
  const calibration::Measurements measured{
      .smallCopy = {64, 1.15e-6},
      .largeCopy = {1 << 29, 357.36e-6},
      .f32Product = {8192, 21468.51e-6},
      .halfProduct = {8192, 1390.16e-6},
      .attention = {8192, 471.7e-6},
      .levels = {{8, {1024, 10.4e-6}, {1024, 15.6e-6}, {1 << 29, 1401.5e-6}, {1 << 29, 2111.06e-6}},
                 {2, {1024, 16.08e-6}, {1024, 21.27e-6}, {1 << 30, 33893e-6}, {1 << 30, 57573e-6}}},
      .ranksOnHost = 8};
  Cluster start = clusterNamed("a100");
  start.multiprocessors = 132;
  const Cluster cluster = calibrate::fitCluster(start, measured);
  const auto expectNear = [](double fitted, double expected) {
    EXPECT_NEAR(fitted, expected, 0.06 * expected);
  };
  expectNear(cluster.launchSeconds, 1.15e-6);
  expectNear(cluster.memoryBytesPerSecond, 3e12);
  expectNear(cluster.f32FlopsPerSecond, 51e12);
  expectNear(cluster.halfFlopsPerSecond, 800e12);
  expectNear(cluster.attentionFlopsPerSecond, 700e12);
  EXPECT_EQ(cluster.peakHalfFlopsPerSecond, 0);
  ASSERT_EQ(cluster.links.size(), 2);
  EXPECT_EQ(cluster.links[0].devices, 8);
  expectNear(cluster.links[0].bytesPerSecond, 335e9);
  expectNear(cluster.links[0].allReduceBytesPerSecond, 445e9);
  expectNear(cluster.links[0].hopSeconds, (15.6e-6 - 10.4e-6) / 7);
  expectNear(cluster.links[1].bytesPerSecond, 15.84e9);
  expectNear(cluster.links[1].allReduceBytesPerSecond, 18.65e9);
  expectNear(cluster.links[1].latencySeconds, 10.9e-6);
  EXPECT_EQ(findFault(cluster), "");
}

class Clusters : public CommandTest {
 protected:
  nlohmann::json planOn(const std::string& cluster, const Words& more = {}) const {
    const Words words = {"plan", sixMatmul(), "--devices", "2", "--cluster", cluster, "--json"};
    return nlohmann::json::parse(succeed(words + more).out);
  }
};

TEST_F(Clusters, CalibratingTwoRanksGivesAFileToPlanWith) {
  succeed({"calibrate", "--devices", "2", "-o", "here.json"});
  const Cluster cluster = readClusterFile(at("here.json"));
  EXPECT_EQ(cluster.devices, 2);
  EXPECT_FALSE(cluster.isGpu());
  EXPECT_GT(cluster.attentionFlopsPerSecond, 0);
  ASSERT_EQ(cluster.links.size(), 1);
  EXPECT_EQ(cluster.links[0].name, "host");
  EXPECT_EQ(planOn("here.json")["cluster"], "calibrated cpu");
  EXPECT_THAT(succeed({"plan", sixMatmul(), "--devices", "4", "--cluster", "here.json"}).err,
              HasSubstr("more than the cluster's 2"));
}

TEST_F(Clusters, CalibrateRefusesBeforeItMeasures) {
  expectRefusal({"calibrate", "--devices", "0"}, {"--devices 0"});
  expectRefusal({"calibrate", "--target", "tpu"}, {"--target tpu", "one of cpu, cuda"});
  expectRefusal({"calibrate", "--target", "cuda", "-o", "gpu.json"}, {"no GPU"});
  expectRefusal({"calibrate", "-o", "absent/here.json"}, {"absent/here.json"});
  expectRefusal({"calibrate", "here.json"}, {"here.json", "--help"});
}

TEST_F(Clusters, AFailedMeasurementKeepsTheEarlierFile) {
  write("here.json", "earlier");
  fakeTool("mpirun", "echo no slots >&2; exit 1");
  expectError(3, {"calibrate", "--devices", "2", "-o", "here.json"}, {"no slots"});
}

TEST_F(Clusters, AFilesLinksDecideTheCostAndTravelWithTheStrategy) {
  write("slow.json", R"({"version": 1, "like": "h100",
                         "links": [{"bandwidth": "1 Mb/s", "latency": "1 ms"}]})");
  const Words pin = {"--shard", "matmul2=((1,2),(2,1))"};
  const double slow = planOn("slow.json", pin + Words{"--save-strategy", "saved"})["step_seconds"];
  EXPECT_GT(slow, 1e-3);
  EXPECT_LT(planOn("h100", pin)["step_seconds"], 1e-3);
  std::filesystem::remove(at("slow.json"));
  const Outcome loaded = succeed({"plan", sixMatmul(), "--load-strategy", "saved", "--json"});
  EXPECT_EQ(nlohmann::json::parse(loaded.out)["step_seconds"], slow);
}

TEST_F(Clusters, AMissingOrMalformedFileIsRefused) {
  write("bad.json", R"({"version": 1, "like": "h100", "device": {"memory": 80}})");
  expectRefusal({"plan", sixMatmul(), "--cluster", "bad.json"}, {"bad.json", "device.memory"});
  expectRefusal({"plan", sixMatmul(), "--cluster", "absent.json"}, {"absent.json", "h100"});
}

}  // namespace
}  // namespace partita::testing
