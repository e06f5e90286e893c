#include "strategy/plan/reshard_planner.h"

#include <algorithm>
#include <random>

#include "gmock/gmock.h"

namespace partita {
namespace {

using enum ReshardKind;
using ::testing::ElementsAre;

std::vector<ReshardKind> kindsOf(const Mesh& mesh, const Layout& from, const Layout& to) {
  std::vector<ReshardKind> kinds;
  for (const ReshardMove& move : planReshard(mesh, from, to)) kinds.push_back(move.kind);
  return kinds;
}

Layout randomLayout(const Mesh& mesh, size_t rank, bool mayBePartial, std::mt19937& random) {
  Layout layout = Layout::whole(rank);
  for (int axis : mesh.allAxes()) {
    const size_t place = random() % (rank + 2);
    if (place < rank) {
      Axes& axes = layout.dims[place];
      axes.insert(axes.begin() + random() % (axes.size() + 1), axis);
    } else if (place == rank && mayBePartial) {
      layout.partial.push_back(axis);
    }
  }
  if (!layout.partial.empty() && random() % 2 == 0) layout.reduction = Reduction::Max;
  return layout;
}

int64_t slicesOf(const Mesh& mesh, const Layout& layout) {
  return mesh.size(layout.reduced().usedAxes());
}

TEST(ReshardPlanner, UsesOneCollectiveWhereOneWillDo) {
  const Mesh mesh{{2, 2, 2}};
  const Layout whole{{{}, {}}};
  const Layout rows{{{0, 1, 2}, {}}};
  const Layout partial{{{}, {}}, {0, 1, 2}};
  EXPECT_THAT(kindsOf(mesh, rows, rows), ElementsAre());
  EXPECT_THAT(kindsOf(mesh, whole, rows), ElementsAre(Slice));
  EXPECT_THAT(kindsOf(mesh, rows, whole), ElementsAre(AllGather));
  EXPECT_THAT(kindsOf(mesh, partial, whole), ElementsAre(AllReduce));
  EXPECT_THAT(kindsOf(mesh, partial, rows), ElementsAre(ReduceScatter));
  EXPECT_THAT(kindsOf(mesh, rows, {{{}, {0, 1, 2}}}), ElementsAre(AllToAll));
  EXPECT_THAT(kindsOf(mesh, {{{0}, {1}}}, {{{1}, {0}}}), ElementsAre(Permute));
  EXPECT_THAT(kindsOf(mesh, {{{0}, {}}}, {{{2}, {}}}), ElementsAre(Permute));
}

TEST(ReshardPlanner, RowsToColumnsNeverBuildMoreThanAnEighth) {
  const Mesh mesh{{2, 2, 2}};
  Axes columns = mesh.allAxes();
  do {
    for (const ReshardMove& move : planReshard(mesh, {{{0, 1, 2}, {}}}, {{{}, columns}})) {
      EXPECT_EQ(elementCount(largestLocalShape(mesh, move.result, {64, 64})), 64 * 64 / 8);
    }
  } while (std::ranges::next_permutation(columns).found);
}

TEST(ReshardPlanner, ReachesAnyLayoutByLegalStepsThatAreNoCoarserThanBothEnds) {
  const std::vector<Mesh> meshes = {{{2}},       {{3, 2}},          {{2, 2, 2}},
                                    {{3, 2, 2}}, {{5, 3, 3, 2, 2}}, {{2, 2, 2, 2, 2, 2}}};
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    const Mesh& mesh = meshes[random() % meshes.size()];
    const size_t rank = random() % 5;
    Layout now = randomLayout(mesh, rank, true, random);
    const Layout to = randomLayout(mesh, rank, false, random);
    const int64_t fewest = std::min(slicesOf(mesh, now), slicesOf(mesh, to));
    for (const ReshardMove& move : planReshard(mesh, now, to)) {
      ASSERT_TRUE(describeStep(move.kind, mesh, now, move.result)) << "round " << round;
      Axes used = move.result.usedAxes();
      std::ranges::sort(used);
      ASSERT_EQ(std::ranges::adjacent_find(used), used.end()) << "round " << round;
      ASSERT_GE(slicesOf(mesh, move.result), fewest) << "round " << round;
      now = move.result;
    }
    ASSERT_EQ(now, to) << "round " << round;
  }
}

}  // namespace
}  // namespace partita
