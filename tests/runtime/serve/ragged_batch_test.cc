#include "partita/ragged_batch.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>

#include "runtime/serve/step_input.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* start = std::malloc(std::max<size_t>(bytes, 1))) return start;
  throw std::bad_alloc();
}
void operator delete(void* start) noexcept { std::free(start); }
void operator delete(void* start, size_t) noexcept { std::free(start); }

namespace partita::runtime {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using v1::RaggedBatch;
using Words = std::vector<int32_t>;

Words run(int32_t first, int32_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Words wordsOf(std::span<const int32_t> words) { return {words.begin(), words.end()}; }

TEST(RaggedBatch, LaysSequencesEndToEndAndIsReusedAfterClearing) {
  RaggedBatch batch;
  const std::vector<Words> allLengths = {
      {1}, {37}, {128}, {512}, {128, 128}, {1, 32, 243}, {64, 1, 1, 1, 1, 393, 27, 2}, {1}};
  for (const Words& lengths : allLengths) {
    SCOPED_TRACE(testing::PrintToString(lengths));
    batch.clear();
    Words ids, owners, starts;
    for (int32_t place = 0; place < std::ssize(lengths); ++place) {
      const Words tokens = run(1000 * place, lengths[place]);
      ASSERT_TRUE(batch.insert(70 - place, tokens, 3 * place));
      starts.push_back(static_cast<int32_t>(ids.size()));
      ids.insert(ids.end(), tokens.begin(), tokens.end());
      owners.resize(ids.size(), place);
      EXPECT_EQ(batch.tokenCount(), ids.size());
      EXPECT_EQ(batch.sequenceCount(), place + 1);
    }
    batch.finalize();
    EXPECT_EQ(wordsOf(batch.tokenIds()), ids);
    EXPECT_EQ(wordsOf(batch.tokenSequences()), owners);
    ASSERT_EQ(batch.descriptors().size(), lengths.size());
    for (int32_t place = 0; place < std::ssize(lengths); ++place) {
      EXPECT_THAT(batch.descriptors()[place],
                  testing::FieldsAre(starts[place], lengths[place], 3 * place, 0));
      EXPECT_EQ(batch.sequenceIds()[place], 70 - place);
    }
  }
}

TEST(RaggedBatch, ARefusedInsertChangesNothing) {
  RaggedBatch batch(5, 2);
  EXPECT_FALSE(batch.insert(0, {}));
  EXPECT_FALSE(batch.insert(0, run(0, 6)));
  EXPECT_FALSE(batch.insert(0, run(0, 1), -1));
  EXPECT_TRUE(batch.insert(0, run(0, 3)));
  EXPECT_FALSE(batch.insert(1, run(0, 3)));
  EXPECT_TRUE(batch.insert(1, run(9, 1)));
  EXPECT_FALSE(batch.insert(2, run(0, 1)));
  EXPECT_THAT(wordsOf(batch.tokenIds()), ElementsAre(0, 1, 2, 9));
  batch.clear();
  batch.finalize();
  EXPECT_FALSE(batch.insert(0, run(0, 1)));
  batch.clear();
  EXPECT_TRUE(batch.insert(0, run(0, 5)));
}

class StepInputTest : public testing::Test {
 protected:
  Words at(int64_t first, int64_t count) const {
    return wordsOf(std::span(words).subspan(first, count));
  }

  ProgramGeneration limits = {.maxBatchTokens = 12, .maxSequences = 6, .maxContext = 64};
  BatchLayout layout = limits.batchLayout();
  Words words = Words(layout.words, -7);  // As an earlier batch may leave them.
  StepInput input{limits, words.data()};
};

TEST_F(StepInputTest, IsOneBlockThatIsPaddedWithZerosAndEndsWithItsLastPage) {
  input.insert(0, Words{5}, 20, Words{9, 4}, {});
  input.insert(1, Words{6, 7, 8}, 15, Words{0, 2}, {});
  input.insert(2, Words{3}, 0, Words{1}, {.topK = 5});
  EXPECT_THAT(input.finalize(/*roundsUp=*/true), testing::FieldsAre(8, 4, true));
  EXPECT_THAT(at(layout.totals, 2), ElementsAre(5, 3));
  EXPECT_THAT(at(layout.tokenIds, 8), ElementsAre(5, 6, 7, 8, 3, 0, 0, 0));
  EXPECT_THAT(at(layout.positions, 8), ElementsAre(20, 15, 16, 17, 0, 0, 0, 0));
  EXPECT_THAT(at(layout.tokenSequences, 5), ElementsAre(0, 1, 1, 1, 2));
  EXPECT_THAT(at(layout.lastTokens, 4), ElementsAre(0, 3, 4, 0));
  EXPECT_THAT(at(layout.sequences, 16),
              ElementsAreArray({0, 1, 20, 0, 1, 3, 15, 2, 4, 1, 0, 4, 0, 0, 0, 0}));
  EXPECT_THAT(at(layout.sampling + 3 * kSamplingWords, kSamplingWords), testing::Each(0));
  EXPECT_THAT(at(layout.pages, 5), ElementsAre(9, 4, 0, 2, 1));
  EXPECT_EQ(input.usedBytes().size(), (layout.pages + 5) * 4);
}

TEST_F(StepInputTest, IsReusedWithoutAllocating) {
  const Words one = {1};
  const int64_t before = allocations;
  BatchExtents extents;
  for (int round = 0; round < 3; ++round) {
    input.clear();
    for (int id = 0; id < 5; ++id) input.insert(id, one, round, one, {});
    extents = input.finalize(/*roundsUp=*/false);
  }
  EXPECT_EQ(allocations, before);
  EXPECT_THAT(extents, testing::FieldsAre(5, 5, false));
}

TEST(Buckets, AreFewAndWasteLittle) {
  std::set<int64_t> buckets;
  for (int64_t count = 1; count <= 8000; ++count) {
    const int64_t bucket = bucketOf(count, 8000);
    ASSERT_GE(bucket, count);
    ASSERT_LE(bucket, std::min<int64_t>(8000, count > 128 ? count * 5 / 4 : 2 * count - 1));
    buckets.insert(bucket);
  }
  EXPECT_LE(buckets.size(), 34);
  EXPECT_EQ(bucketOf(64, 8000), 64);
}

}  // namespace
}  // namespace partita::runtime
