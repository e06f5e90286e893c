// Runs the GPU's checks on the devices that need no GPU, which also shows that the checks are
// right.

#include <gmock/gmock.h>

#include "base/support/error.h"
#include "tests/runtime/core/process.h"

namespace partita {
namespace {

Outcome runChecks(const char* program, int ranks, int rounds, const std::string& setting) {
  const TemporaryFolder scratch;
  std::vector<std::string> words = mpirun(ranks, scratch.path());
  words.insert(words.end(), {"env", "XDG_CACHE_HOME=" + scratch.path().string(), setting,
                             concat(PARTITA_BINARY_DIR "/tests/bin/", program), concat(rounds)});
  return Process(scratch.path(), words).wait();
}

// Returns its notes.
std::string expectPass(const char* program, int ranks, int rounds = 1,
                       const std::string& setting = "PARTITA_TWIN_ORDER=forward") {
  const Outcome outcome = runChecks(program, ranks, rounds, setting);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::EndsWith(concat(" checks passed on ", ranks, " ranks\n")));
  return outcome.err;
}

TEST(DeviceChecks, PassOnOneCpuRank) { expectPass("cpu_selftest", 1, 2); }
TEST(DeviceChecks, PassOnAnUnevenCpuMesh) { expectPass("cpu_selftest", 6); }
TEST(DeviceChecks, PassWhenMessagesGoInParts) { expectPass("short_messages_selftest", 3); }
TEST(DeviceChecks, PassOnTheTwin) { expectPass("twin_selftest", 4); }
TEST(DeviceChecks, PassOnTheTwinInReverse) {
  expectPass("twin_selftest", 3, 1, "PARTITA_TWIN_ORDER=reverse");
}

#ifdef PARTITA_HAS_CUDA
// The second round is captured. The mocks cannot replay a third.
TEST(DeviceChecks, PassOnAMockGpuWhoseFastestAlgorithmIsWrong) {
  const std::string notes = expectPass("mock_gpu_selftest", 1, 2, "PARTITA_MOCK_CUTLASS=right");
  EXPECT_THAT(notes, testing::HasSubstr("a product of 40 x 1 x 72 runs in a slow kernel"));
  EXPECT_THAT(notes, testing::HasSubstr("attention runs in a slower kernel"));
  EXPECT_THAT(notes, testing::HasSubstr("a convolution runs in a slower kernel"));
  EXPECT_THAT(notes, testing::HasSubstr("than CUTLASS's: a width or an offset is not a multiple"));
  EXPECT_THAT(notes, testing::Not(testing::HasSubstr("share")));
}

TEST(DeviceChecks, AWrongGroupedKernelIsCaughtBeforeItsFirstUse) {
  const Outcome outcome = runChecks("mock_gpu_selftest", 1, 1, "PARTITA_MOCK_CUTLASS=wrong");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("CUTLASS's is wrong.*PARTITA_WITHOUT_CUTLASS"));
}

TEST(DeviceChecks, PassOnRanksThatShareAMockGpu) {
  EXPECT_THAT(expectPass("mock_gpu_selftest", 4, 2),
              testing::StartsWith("note: 4 ranks share 1 GPU"));
}

// NCCL connects anew, and must still reach every group.
TEST(DeviceChecks, PassOnADeterministicMockGpu) {
  expectPass("mock_gpu_selftest", 4, 1, "PARTITA_SELFTEST_DETERMINISTIC=1");
}
#endif

}  // namespace
}  // namespace partita
