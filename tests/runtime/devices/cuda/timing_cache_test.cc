#include "runtime/devices/cuda/portable/timing_cache.h"

#include <cstdlib>

#include "gtest/gtest.h"

#include "base/support/files.h"

namespace partita::runtime {
namespace {

// Later tests start ccache, which reads the variable too.
class Timings : public testing::Test {
  void SetUp() override {
    if (const char* value = std::getenv("XDG_CACHE_HOME")) before_ = value;
  }
  void TearDown() override {
    setenv("XDG_CACHE_HOME", before_.c_str(), 1);
    if (before_.empty()) unsetenv("XDG_CACHE_HOME");
  }

  std::string before_;
};

TEST_F(Timings, AreKeptForLaterRunsOnTheSameMachine) {
  const TemporaryFolder folder;
  setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
  TimingCache("a/../gpu").add({1, 2}, 4'000'000'000);
  TimingCache("a/../gpu").add({1, 3}, 7);
  EXPECT_EQ(TimingCache("a/../gpu").find({1, 2}), 4'000'000'000);
  EXPECT_EQ(TimingCache("a/../gpu").find({1, 3}), 7);
  EXPECT_EQ(TimingCache("a/../gpu").find({1}), std::nullopt);
  EXPECT_EQ(TimingCache("another").find({1, 2}), std::nullopt);

  writeFileAtomically(folder.path() / "partita/a----gpu.txt", "junk\n\n1 3 9\n1 2");
  EXPECT_EQ(TimingCache("a/../gpu").find({1, 3}), 9);
  EXPECT_EQ(TimingCache("a/../gpu").find({1, 2}), std::nullopt);
}

TEST_F(Timings, AreKeptWithoutAFile) {
  setenv("XDG_CACHE_HOME", "/dev/null", 1);
  TimingCache cache("gpu");
  cache.add({1}, 2);
  EXPECT_EQ(cache.find({1}), 2);
}

}  // namespace
}  // namespace partita::runtime
