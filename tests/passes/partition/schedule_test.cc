#include "passes/partition/verify_collectives.h"
#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using passes::findScheduleFault;
using passes::Schedule;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// On a 2 x 2 mesh, moves each named 5 x 3 tensor from one layout to another.
struct Move {
  std::string name;
  std::vector<Axes> from;
  std::vector<Axes> to;
};
Schedule scheduleOf(const std::vector<Move>& moves) {
  Graph graph;
  ir::setMesh(graph.module, {{2, 2}});
  for (const Move& move : moves) {
    const mlir::Value x = held(graph.builder.input(move.name, {5, 3}, DType::F32), move.from);
    const mlir::Value y = split(graph.builder.elementwise(ir::Function::Neg, {x}), move.to);
    graph.builder.output(move.name, ir::Builder::name(y, move.name), DType::F32);
  }
  partition(graph.module);
  return passes::scheduleOf(graph.module);
}

Move gatherAlong(int axis, const std::string& name) { return {name, {{axis}, {}}, {{}, {}}}; }

TEST(Schedule, ListsEachRanksGroupsAndSizes) {
  const Schedule schedule = scheduleOf({{"sliced", {{}, {}}, {{0}, {}}}, gatherAlong(0, "a")});
  EXPECT_EQ(findScheduleFault(schedule), "");
  ASSERT_EQ(schedule.ranks.size(), 4);
  ASSERT_EQ(schedule.ranks[3].size(), 1);
  const passes::Call& call = schedule.ranks[3][0];
  EXPECT_EQ(call.kind, ReshardKind::AllGather);
  EXPECT_THAT(schedule.groups[call.group], ElementsAre(1, 3));
  EXPECT_EQ(schedule.ranks[1][0].sent, 6);
  EXPECT_EQ(call.sent, 9);
  EXPECT_EQ(call.received, 15);
}

TEST(Schedule, SwappedCollectivesOfTwoGroupsAreADeadlock) {
  Schedule schedule = scheduleOf({gatherAlong(0, "a"), gatherAlong(1, "b")});
  // One rank alone only makes the others wait; with its opposite, the four wait in a ring.
  std::swap(schedule.ranks[0][0], schedule.ranks[0][1]);
  EXPECT_EQ(findScheduleFault(schedule), "");
  std::swap(schedule.ranks[3][0], schedule.ranks[3][1]);
  EXPECT_THAT([&] { passes::verifySchedule(schedule); },
              throwsError("deadlock: rank 0 is at the f32 all-gather of b and waits for rank 1, "
                          "but rank 1 is at the f32 all-gather of a"));
}

TEST(Schedule, OneRanksSwapIsADeadlockIfTheGroupsShareAnotherRank) {
  Schedule schedule = scheduleOf({gatherAlong(1, "a"), {"b", {{0, 1}, {}}, {{}, {}}}});
  std::swap(schedule.ranks[2][0], schedule.ranks[2][1]);
  EXPECT_THAT([&] { passes::verifySchedule(schedule); }, throwsError("deadlock"));
}

TEST(Schedule, SwappedCollectivesThatLookAlikeDoNotMatch) {
  Schedule schedule = scheduleOf({gatherAlong(1, "a"), gatherAlong(1, "b")});
  std::swap(schedule.ranks[1][0], schedule.ranks[1][1]);
  EXPECT_EQ(findScheduleFault(schedule),
            "collectives do not match: rank 0 is at the f32 all-gather of a while rank 1 is at the "
            "f32 all-gather of b");
}

TEST(Schedule, ARankThatSkipsACollectiveIsADeadlock) {
  Schedule schedule = scheduleOf({gatherAlong(1, "a")});
  schedule.ranks[3].clear();
  EXPECT_THAT(findScheduleFault(schedule), HasSubstr("waits for rank 3, but rank 3 has finished"));
}

TEST(Schedule, ARankCannotJoinAnotherGroup) {
  Schedule schedule = scheduleOf({gatherAlong(1, "a")});
  schedule.ranks[0] = schedule.ranks[3];
  EXPECT_THAT(findScheduleFault(schedule), HasSubstr("is not in its group"));
}

TEST(Schedule, APermuteMustHearFromEachRankOnce) {
  Schedule schedule = scheduleOf({{"a", {{0}, {1}}, {{1}, {0}}}});
  ASSERT_EQ(schedule.ranks[1][0].source, 2);
  schedule.ranks[1][0].source = 0;
  EXPECT_THAT(findScheduleFault(schedule), HasSubstr("rank 0 has nothing to send it"));
}

TEST(Schedule, AnyWrongSizeIsFound) {
  std::mt19937 random = seeded(3);
  std::set<ReshardKind> kinds;
  for (int round = 0; round < 4; ++round) {
    Graph graph;
    buildRandomGraph(graph, random);
    assignRandomStrategies(graph.module, 4, random);
    partition(graph.module);
    Schedule schedule = passes::scheduleOf(graph.module);
    for (passes::Call& call : schedule.ranks[round]) {
      kinds.insert(call.kind);
      for (int64_t* size : {&call.sent, &call.received}) {
        ++*size;
        EXPECT_THAT(findScheduleFault(schedule), HasSubstr(" elements"));
        --*size;
      }
    }
  }
  EXPECT_EQ(kinds.size(), 5);
}

}  // namespace
}  // namespace partita::testing
