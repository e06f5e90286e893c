#include "backend/step/traffic.h"

#include "backend/lower.h"
#include "tests/passes/partition/support.h"

namespace partita::testing {
namespace {

using backend::step::Post;
using backend::step::Traffic;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Traffic trafficOf(mlir::ModuleOp planned) {
  partition(planned);
  return trafficOfMesh(backend::LoweredStep(planned, {}).builder.program());
}

std::string faultOf(const Traffic& traffic) {
  try {
    playThrough(traffic);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// On a 2 x 2 mesh, moves each named tensor of 5 rows from one layout to another.
struct Move {
  std::string name;
  std::vector<Axes> from;
  std::vector<Axes> to;
  int64_t columns = 3;
};
Traffic trafficOf(const std::vector<Move>& moves) {
  Graph graph;
  ir::setMesh(graph.module, {{2, 2}});
  for (const Move& move : moves) {
    const mlir::Value x =
        held(graph.builder.input(move.name, {5, move.columns}, DType::F32), move.from);
    const mlir::Value y = split(graph.builder.elementwise(ir::Function::Neg, {x}), move.to);
    graph.builder.output(move.name, ir::Builder::name(y, move.name), DType::F32);
  }
  return trafficOf(graph.module);
}

Move gatherAlong(int axis, const std::string& name) { return {name, {{axis}, {}}, {{}, {}}}; }

TEST(Traffic, ListsEachRanksGroupsAndSizes) {
  const Traffic traffic = trafficOf({{"sliced", {{}, {}}, {{0}, {}}}, gatherAlong(0, "a")});
  EXPECT_EQ(faultOf(traffic), "");
  ASSERT_EQ(traffic.ranks.size(), 4);
  ASSERT_EQ(traffic.ranks[3].size(), 1);
  const Post& post = traffic.ranks[3][0];
  EXPECT_EQ(post.kind, ReshardKind::AllGather);
  EXPECT_THAT(traffic.groups[post.group], ElementsAre(1, 3));
  EXPECT_EQ(traffic.ranks[1][0].sent, 6);
  EXPECT_EQ(post.sent, 9);
  EXPECT_EQ(post.received, 15);
}

TEST(Traffic, SwappedCollectivesOfTwoGroupsAreADeadlock) {
  Traffic traffic = trafficOf({gatherAlong(0, "a"), gatherAlong(1, "b")});
  // One rank alone only makes the others wait; with its opposite, the four wait in a ring.
  std::swap(traffic.ranks[0][0], traffic.ranks[0][1]);
  EXPECT_EQ(faultOf(traffic), "");
  std::swap(traffic.ranks[3][0], traffic.ranks[3][1]);
  EXPECT_THAT([&] { playThrough(traffic); },
              throwsError("deadlock: rank 0 is at the f32 all-gather of b and waits for rank 1, "
                          "but rank 1 is at the f32 all-gather of a"));
}

TEST(Traffic, OneRanksSwapIsADeadlockIfTheGroupsShareAnotherRank) {
  Traffic traffic = trafficOf({gatherAlong(1, "a"), {"b", {{0, 1}, {}}, {{}, {}}}});
  std::swap(traffic.ranks[2][0], traffic.ranks[2][1]);
  EXPECT_THAT([&] { playThrough(traffic); }, throwsError("deadlock"));
}

TEST(Traffic, SwappedCollectivesThatLookAlikeDoNotMatch) {
  Traffic traffic = trafficOf({gatherAlong(1, "a"), {"b", {{1}, {}}, {{}, {}}, 4}});
  std::swap(traffic.ranks[1][0], traffic.ranks[1][1]);
  EXPECT_EQ(faultOf(traffic),
            "collectives do not match: rank 0 is at the f32 all-gather of a while rank 1 is at the "
            "f32 all-gather of b");
}

TEST(Traffic, ARankThatSkipsACollectiveIsADeadlock) {
  Traffic traffic = trafficOf({gatherAlong(1, "a")});
  traffic.ranks[3].clear();
  EXPECT_THAT(faultOf(traffic), HasSubstr("waits for rank 3, but rank 3 has finished"));
}

TEST(Traffic, ARankCannotJoinAnotherGroup) {
  Traffic traffic = trafficOf({gatherAlong(1, "a")});
  traffic.ranks[0] = traffic.ranks[3];
  EXPECT_THAT(faultOf(traffic), HasSubstr("is not in its group"));
}

TEST(Traffic, APermuteMustHearFromEachRankOnce) {
  Traffic traffic = trafficOf({{"a", {{0}, {1}}, {{1}, {0}}}});
  ASSERT_EQ(traffic.ranks[1][0].source, 2);
  traffic.ranks[1][0].source = 0;
  EXPECT_THAT(faultOf(traffic), HasSubstr("rank 0 has nothing to send it"));
}

TEST(Traffic, AnyWrongSizeIsFound) {
  std::mt19937 random = seeded(3);
  std::set<ReshardKind> kinds;
  for (int round = 0; round < 4; ++round) {
    Graph graph;
    buildRandomGraph(graph, random);
    assignRandomStrategies(graph.module, 4, random);
    Traffic traffic = trafficOf(graph.module);
    for (Post& post : traffic.ranks[round]) {
      kinds.insert(post.kind);
      for (int64_t* size : {&post.sent, &post.received}) {
        ++*size;
        EXPECT_THAT(faultOf(traffic), HasSubstr(" elements"));
        --*size;
      }
    }
  }
  EXPECT_EQ(kinds.size(), 5);
}

}  // namespace
}  // namespace partita::testing
