#include "base/layout/layout.h"

#include <gmock/gmock.h>

#include <numeric>

#include "base/layout/box_copy.h"

namespace partita {
namespace {

using testing::ElementsAre;

TEST(Slices, StartAtTheFloorOfTheirShare) {
  EXPECT_EQ(sliceOf(7, 3, 0), (Range{0, 2}));
  EXPECT_EQ(sliceOf(7, 3, 2), (Range{4, 7}));
  EXPECT_EQ(sliceOf(2, 4, 0), (Range{0, 0}));
  EXPECT_EQ(sliceOf(int64_t{3} << 60, 6, 5), (Range{int64_t{5} << 59, int64_t{3} << 60}));
}

TEST(Slices, OfAFinerSplitNestInACoarserOne) {
  for (int64_t size = 0; size < 40; ++size) {
    for (int64_t coarse = 0; coarse < 3; ++coarse) {
      const Range fine{sliceOf(size, 12, 4 * coarse).begin, sliceOf(size, 12, 4 * coarse + 3).end};
      EXPECT_EQ(fine, sliceOf(size, 3, coarse));
    }
  }
}

TEST(Mesh, NumbersAGroupInTheOrderOfItsAxes) {
  const Mesh mesh{{2, 3, 2}};  // Rank 9 is at (1, 1, 1).
  EXPECT_EQ(mesh.size({2, 1}), 6);
  EXPECT_EQ(mesh.index(9, {1, 2}), 3);
  EXPECT_EQ(mesh.index(9, {2, 1}), 4);
  EXPECT_EQ(mesh.index(9, {}), 0);
  std::vector<int64_t> group(4);
  for (int member = 0; member < 4; ++member) group[member] = mesh.peer(9, {2, 0}, member);
  EXPECT_THAT(group, ElementsAre(2, 8, 3, 9));
}

TEST(Layout, GivesEachRankItsBox) {
  const Mesh mesh{{2, 3}};
  const Layout layout{{{1}, {}, {0}}};
  EXPECT_EQ(localBox(mesh, layout, {7, 5, 3}, 4), (Box{{2, 4}, {0, 5}, {1, 3}}));
  EXPECT_EQ(largestLocalShape(mesh, layout, {7, 5, 3}), (Shape{3, 5, 2}));
}

TEST(Layout, HasFirstCopiesThatCoverATensorOnce) {
  const Mesh mesh{{2, 3, 2}};
  for (const Layout& layout : {Layout{{{}, {}}}, Layout{{{2, 0}, {}}}, Layout{{{1}, {0, 2}}}}) {
    std::vector<int> covers(15);
    for (int rank = 0; rank < 12; ++rank) {
      if (!isFirstCopy(mesh, layout, rank)) continue;
      forEachRun({5, 3}, localBox(mesh, layout, {5, 3}, rank), [&](int64_t first, int64_t count) {
        for (int64_t at = first; at < first + count; ++at) ++covers.at(at);
      });
    }
    EXPECT_THAT(covers, testing::Each(1));
  }
}

TEST(Permute, BringsEachRankTheSliceThatItNeeds) {
  const Mesh mesh{{2, 3}};
  std::vector<int64_t> sources;
  for (int rank = 0; rank < 6; ++rank) {
    sources.push_back(permuteSource(mesh, {0, 1}, {1, 0}, rank));
    EXPECT_EQ(permuteTarget(mesh, {0, 1}, {1, 0}, sources.back()), rank);
  }
  EXPECT_THAT(sources, ElementsAre(0, 2, 4, 1, 3, 5));
}

TEST(BoxCopy, TakesTheLongestRuns) {
  const auto runsOf = [](const Shape& shape, const Box& box) {
    std::vector<Range> runs;
    forEachRun(shape, box, [&](int64_t at, int64_t count) { runs.push_back({at, at + count}); });
    return runs;
  };
  EXPECT_EQ(runsOf({2, 3, 4}, {{0, 2}, {1, 3}, {0, 4}}), (std::vector<Range>{{4, 12}, {16, 24}}));
  EXPECT_EQ(runsOf({}, {}), (std::vector<Range>{{0, 1}}));
  EXPECT_TRUE(runsOf({2, 3}, {{0, 2}, {1, 1}}).empty());
}

TEST(BoxCopy, MovesOnlyTheBox) {
  std::vector<int16_t> whole(12), part(4), other(12);
  std::iota(whole.begin(), whole.end(), 0);
  const auto bytes = [](auto& values) { return reinterpret_cast<std::byte*>(values.data()); };
  extractBox({3, 4}, {{1, 3}, {1, 3}}, 2, bytes(whole), bytes(part));
  EXPECT_THAT(part, ElementsAre(5, 6, 9, 10));
  insertBox({3, 4}, {{0, 2}, {2, 4}}, 2, bytes(part), bytes(other));
  EXPECT_THAT(other, ElementsAre(0, 0, 5, 6, 0, 0, 9, 10, 0, 0, 0, 0));
}

}  // namespace
}  // namespace partita
