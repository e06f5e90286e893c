#include "runtime/core/watchdog/rank_health.h"

#include <gmock/gmock.h>

#include "tests/base/tensors/tensors.h"

namespace partita::runtime {
namespace {

using testing::Optional;

constexpr double kTimeout = 600;

// Rank 0 has waited for an hour, and rank 1 is at work.
std::vector<RankHealth> twoRanks() {
  return {{{.rank = 0, .waitedSeconds = 3600}, 0, true}, {{.rank = 1, .host = {"far"}}, 0, true}};
}

TEST(RankHealth, ASlowRankIsWaitedFor) {
  EXPECT_EQ(findLostRank(twoRanks(), kTimeout), std::nullopt);
  EXPECT_EQ(findDeadlock(twoRanks(), kTimeout), std::nullopt);
}

TEST(RankHealth, ASilentRankIsNamedOnceAnotherWaitsForIt) {
  std::vector<RankHealth> ranks = twoRanks();
  ranks[1].silentSeconds = kTimeout - 1;
  EXPECT_EQ(findLostRank(ranks, kTimeout), std::nullopt);
  ranks[1].silentSeconds = kTimeout;
  EXPECT_THAT(findLostRank(ranks, kTimeout), Optional(mentions("rank 1 on far", "600 s")));
  ranks[0].last.waitedSeconds = 0;
  EXPECT_EQ(findLostRank(ranks, kTimeout), std::nullopt);
  // As an idle `generate` is.
  ranks[0].last.heldSeconds = kTimeout;
  EXPECT_THAT(findLostRank(ranks, kTimeout), Optional(mentions("rank 1 on far")));
}

TEST(RankHealth, AJobThatIsStoppingGivesUpOnAFrozenRankButNotOnADisk) {
  std::vector<RankHealth> ranks = twoRanks();
  ranks[0].last.isStopping = 1;
  ranks[1].last.stalledSeconds = 60;
  EXPECT_EQ(findLostRank(ranks, kTimeout), std::nullopt);
  ranks[1].silentSeconds = 10;
  EXPECT_THAT(findLostRank(ranks, kTimeout), Optional(mentions("rank 1", "10 s")));
}

TEST(RankHealth, WithoutPulsesTheTimeoutIsAPlainLimit) {
  std::vector<RankHealth> ranks = twoRanks();
  ranks[1] = {{.rank = 1}, 3600, false};
  EXPECT_THAT(findLostRank(ranks, kTimeout), Optional(mentions("rank 1", "UDP")));
  ranks[0].last.waitedSeconds = kTimeout - 1;
  EXPECT_EQ(findLostRank(ranks, kTimeout), std::nullopt);
}

}  // namespace
}  // namespace partita::runtime
