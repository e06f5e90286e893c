#include <gmock/gmock.h>

#include "tests/base/tensors/tensors.h"
#include "tests/runtime/core/process.h"

namespace partita {
namespace {

class MockGpuJob : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(kProgram)) GTEST_SKIP() << "the CUDA runtime was not built";
  }
  std::string play(const std::string& scene, const std::vector<std::string>& places) const {
    std::vector<std::string> words = mpirun(static_cast<int>(places.size()), scratch_.path());
    words.insert(words.end(), {kProgram, scene});
    words.insert(words.end(), places.begin(), places.end());
    const Outcome outcome = Process(scratch_.path(), words).wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

 private:
  static constexpr const char* kProgram = PARTITA_BINARY_DIR "/tests/bin/mock_gpu_job";
  const TemporaryFolder scratch_;
};

// As --gpu-bind=closest shows them, to ranks that alternate between sockets.
TEST_F(MockGpuJob, RanksThatSeeSomeGpusInCommonTakeOneEach) {
  EXPECT_THAT(play("start", {"0ab", "0cd", "0a", "0cd", "1e"}),
              mentions("rank 0 has GPU b; no InfiniBand unset", "rank 1 has GPU c",
                       "rank 2 has GPU a", "rank 3 has GPU d", "rank 4 has GPU e"));
}

TEST_F(MockGpuJob, EveryCallUsesTheRanksGpuWhicheverWasCurrent) {
  EXPECT_THAT(play("thread", {"0ab", "0ab"}), mentions("calls use aaaa", "calls use bbbb"));
}

TEST_F(MockGpuJob, SharingInAJobOfSeveralHostsMustBeAskedFor) {
  EXPECT_THAT(play("start", {"0a", "1b", "1b"}),
              mentions("rank 0 is refused", "2 ranks share 1 GPU", "--share-gpus"));
  EXPECT_THAT(play("share", {"0a", "1b", "1b"}), mentions("rank 2 has GPU b; no InfiniBand 1"));
}

TEST_F(MockGpuJob, CollectivesUseTwoStreamsOnlyIfNcclKeepsTheirOrder) {
  EXPECT_THAT(play("start", {"0ab", "0ab"}), mentions("order 1; streams 2; aborted 0"));
  EXPECT_THAT(play("old-nccl", {"0ab", "0ab"}), mentions("streams 1"));
}

TEST_F(MockGpuJob, ABrokenLinkIsAbortedAndFailsEveryLaterCall) {
  const std::string said = play("break", {"0ab", "0ab"});
  EXPECT_THAT(said, mentions("; a collective failed", "; an earlier step failed", "aborted 1"));
  EXPECT_THAT(said, testing::Not(mentions("a sum")));
}

TEST_F(MockGpuJob, ClosingOverABrokenLinkReturns) {
  EXPECT_THAT(play("close", {"0ab", "0ab"}), mentions("aborted 1"));
}

TEST_F(MockGpuJob, ACollectiveThatNeverEndsTimesOut) {
  EXPECT_THAT(play("hang", {"0ab", "0ab"}), mentions("every rank has waited for 1 s", "aborted 1"));
}

}  // namespace
}  // namespace partita
