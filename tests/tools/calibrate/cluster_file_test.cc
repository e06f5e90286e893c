#include "strategy/formats/cluster_file.h"

#include "base/support/files.h"
#include "tests/strategy/refusals.h"

namespace partita {
namespace {

using ::testing::DoubleEq;
using testing::isRefusedWith;

constexpr const char* kVersion1 = PARTITA_SOURCE_DIR "/tests/tools/calibrate/version_1.json";

Cluster clusterIn(const std::string& text) {
  const TemporaryFolder folder;
  writeFileAtomically(folder.path() / "lab.json", text);
  return readClusterFile(folder.path() / "lab.json");
}

TEST(ClusterFile, OfVersion1IsReadInItsUnits) {
  const Cluster cluster = readClusterFile(kVersion1);
  EXPECT_EQ(cluster.name, "two racks");
  EXPECT_EQ(cluster.devices, 64);
  EXPECT_EQ(cluster.cudaArch, 90);
  EXPECT_EQ(cluster.memoryBytes, 83751862272);
  EXPECT_EQ(cluster.workspaceBytes, 16777216);
  EXPECT_EQ(cluster.multiprocessors, 132);
  EXPECT_EQ(cluster.memoryBytesPerSecond, 3e12);
  EXPECT_EQ(cluster.f32FlopsPerSecond, 50e12);
  EXPECT_EQ(cluster.halfFlopsPerSecond, 750e12);
  EXPECT_EQ(cluster.attentionFlopsPerSecond, 600e12);
  EXPECT_EQ(cluster.peakFlopsPerSecond(false), 67e12);
  EXPECT_EQ(cluster.peakFlopsPerSecond(true), 989e12);
  EXPECT_DOUBLE_EQ(cluster.launchSeconds, 1.5e-6);
  using ::testing::FieldsAre;
  EXPECT_THAT(
      cluster.links,
      ::testing::ElementsAre(FieldsAre("nvlink", 8, DoubleEq(4e-6), DoubleEq(5e-7), 335e9, 445e9),
                             FieldsAre("rack", 32, DoubleEq(1e-5), 0, 50e9, 0),
                             FieldsAre("spine", 0, DoubleEq(2e-5), DoubleEq(5e-6), 12.5e9, 0)));
  EXPECT_EQ(findFault(cluster), "");
}

TEST(ClusterFile, MayHaveABomAndWindowsLineEnds) {
  std::string text = "\xef\xbb\xbf\r\n";
  for (const char character : readFile(kVersion1)) {
    text += character == '\n' ? "\r\n" : std::string(1, character);
  }
  EXPECT_EQ(clusterIn(text), readClusterFile(kVersion1));
}

TEST(ClusterFile, LikeAPresetChangesOnlyWhatItGives) {
  Cluster expected = clusterNamed("a100");
  expected.name = "lab";
  expected.memoryBytes = 40'000'000'000;
  EXPECT_EQ(clusterIn(R"({"version": 1, "like": "a100", "device": {"memory": "40GB"}})"), expected);
}

TEST(ClusterFile, ReadsBackWhatIsWritten) {
  std::vector<Cluster> clusters = clusterPresets();
  clusters.push_back(readClusterFile(kVersion1));
  for (const Cluster& cluster : clusters) {
    const Cluster read = clusterIn(toClusterFile(cluster));
    EXPECT_EQ(toClusterFile(read), toClusterFile(cluster));
    EXPECT_EQ(read.memoryBytes, cluster.memoryBytes);
    EXPECT_EQ(read.workspaceBytes, cluster.workspaceBytes);
    EXPECT_DOUBLE_EQ(read.attentionFlopsPerSecond, cluster.attentionFlopsPerSecond);
    EXPECT_DOUBLE_EQ(read.links.back().hopSeconds, cluster.links.back().hopSeconds);
  }
}

TEST(ClusterFile, AMalformedOneIsRefusedWithItsField) {
  struct Damage {
    std::string from, to, message;
  };
  for (const Damage& damage : std::vector<Damage>{
           {R"("version": 1,)", "", R"(lacks "version")"},
           {R"("version": 1)", R"("version": 2, "new": 0)", "version is 2"},
           {R"("two racks")", R"("")", "name is"},
           {R"("name": "two racks")", R"("like": "h900")", "like is \"h900\"; give one of h100"},
           {R"("devices": 64)", R"("devices": 6.4)", "devices is 6.4"},
           {"sm_90", "sm_70", "device.architecture is"},
           {"sm_90", "sm_90x", "device.architecture is"},
           {R"("78 GiB")", "78", "device.memory is 78; give a size"},
           {"78 GiB", "-78 GiB", "device.memory is"},
           {"78 GiB", "78,5 GiB", "device.memory is"},
           {"78 GiB", "nan GiB", "device.memory is"},
           {R"("memory":)", R"("memroy":)", R"("memroy"; the nearest is "memory")"},
           {R"("f32_rate": "50 TFLOP/s",)", "", R"(device lacks "f32_rate")"},
           {"50 TFLOP/s", "0 TFLOP/s", "device.f32_rate is"},
           {"0.75 PFLOP/s", "2 PFLOP/s", "above device.peak_half_rate"},
           {"3 TB/s", "3 TB", "device.memory_bandwidth is"},
           {"400 Gb/s", "400 gb/s", "links[1].bandwidth is"},
           {R"(, "latency": "10 us")", "", R"(links[1] lacks "latency")"},
           {R"("devices": 32,)", "", R"(links[1] lacks "devices")"},
           {R"("devices": 32)", R"("devices": 12)", "links[1].devices is 12"},
           {R"("devices": 32)", R"("devices": 8)", "links[1].devices is 8"},
           {R"("spine",)", R"("spine", "devices": 128,)", "links[2].devices is 128"},
           {R"("devices": 64,)", R"("devices": 64, "devices": 8,)", R"("devices" twice)"},
           {"  ]", "", "no valid JSON"}}) {
    std::string text = readFile(kVersion1);
    text.replace(text.find(damage.from), damage.from.size(), damage.to);
    EXPECT_THAT([&] { clusterIn(text); }, isRefusedWith("lab.json", damage.message));
  }
  EXPECT_THAT([] { clusterIn(R"({"version": 1, "like": "cpu", "links": []})"); },
              isRefusedWith("links is []"));
}

}  // namespace
}  // namespace partita
