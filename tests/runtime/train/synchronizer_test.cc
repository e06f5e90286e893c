#include <sstream>

#include "tests/runtime/train/tracing_folder.h"

namespace partita {
namespace {

using testing::ElementsAre;

// A row has two labels. Of a step's four rows, two ranks give 2 each, and three give 1, 1 and 2.
class Streams : public TracingFolder {
 protected:
  // The lines that streaming_host writes, which must be the same on every rank.
  Words runJobs(int ranks, const Words& jobs, bool isPipeline = false) const {
    makeFolder(tokenModel(isPipeline ? Shape{2, ranks / 2, 1} : Shape{ranks, 1}));
    Words words = mpirun(ranks, at(""));
    words.insert(words.end(), {STREAMING_HOST, "model"});
    words.insert(words.end(), jobs.begin(), jobs.end());
    const Outcome outcome = start(words).wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const std::string roots = readFile(at("rank 0"));
    for (int rank = 1; rank < ranks; ++rank) EXPECT_EQ(readFile(at(concat("rank ", rank))), roots);
    Words lines;
    std::istringstream text(roots);
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }
};

TEST_F(Streams, PaddingLosesNoRowAndCountsNoneTwice) {
  EXPECT_THAT(runJobs(3, {"pad:1011//2102"}), ElementsAre("6 4 6 end", "saved step 3"));
  EXPECT_THAT(allOf(stepsSeen(), "labels", 2),
              ElementsAre(0, -100, 40, 41, 1, -100, 42, -100, 2, -100, 43, 44));
  EXPECT_THAT(rowsSeen(), ElementsAre(0, 0, 40, 41, 1, 1, 42, 1, 2, 2, 43, 44));
}

TEST_F(Streams, EveryStageOfAPipelineGivesItsShare) {
  EXPECT_THAT(runJobs(2, {"pad:21/22"}, true), ElementsAre("8 6 end", "saved step 2"));
  const Values pipelined = rowsSeen();
  runJobs(2, {"pad:21/22"});
  EXPECT_EQ(pipelined, rowsSeen());
}

TEST_F(Streams, RanksStayInStepAcrossAgreementsAndAfterEachEnding) {
  EXPECT_THAT(
      runJobs(2, {"pad:2222222222/222222222222", "pad:/", "pad:000/0", "drop:222/212", "drop:22/2",
                  "drop:/2", "error:202/22", "error:22/2", "error:22/21", "alone:21/22"}),
      ElementsAre("8 8 8 8 8 8 8 8 8 8 4 4 end", "end", "end", "8 end", "8 end", "end", "8 8 end",
                  mentions("8 shared: batch counts differ", "rank 1 ended after 1"),
                  mentions("8 shared: batch sizes differ", "batch 2 of rank 1 has 1 rows, not 2"),
                  "8 6 end", "saved step 20"));
}

TEST_F(Streams, PaddingHoldsTheValuesThatAreGiven) {
  EXPECT_THAT(runJobs(2, {"values:/1", "fraction:2/2"}),
              ElementsAre("2 end", mentions("shared", "input_ids", "0.5"), "saved step 1"));
  EXPECT_THAT(rowsSeen(), ElementsAre(7, 7, 20, 7));
  EXPECT_THAT(allOf(stepsSeen(), "attention_mask", 2), ElementsAre(0, 0, 1, 0));
}

TEST_F(Streams, OneRanksFaultReachesAllAtItsBatch) {
  EXPECT_THAT(runJobs(2, {"pad:222/2x2", "pad:22/2?", "pad:2/3", "differ:2/2", "rates:2/2"}),
              ElementsAre(mentions("8 shared", "rank 1", "the disk is gone"),
                          mentions("8 shared: batch 2 of rank 1: row 0 of input_ids holds 100"),
                          mentions("shared", "3 rows", "share of a step is 2"),
                          mentions("shared", "differ in last_batch"),
                          mentions("shared", "differ in learning_rate"), "saved step 2"));
}

TEST_F(Streams, ACheckpointThatWasNotResumedIsReplacedOnlyIfAskedFor) {
  runJobs(2, {"pad:2/2"});
  std::filesystem::rename(at("ckpt"), at("other"));
  const auto isRefused = mentions("shared: other: holds a checkpoint");
  EXPECT_THAT(runJobs(2, {"save", "prepare", "overwrite", "save"}),
              ElementsAre(isRefused, isRefused, "done", "done", "saved step 0"));
}

TEST_F(Streams, StepsGoOnFromACheckpointAndADamagedStateIsNotSaved) {
  EXPECT_THAT(runJobs(2, {"halves:22/22", "evaluate:2/1"}),
              ElementsAre("8 8 end", "6 end", "saved step 2"));
  EXPECT_THAT(allOf(read("trace"), "trains"), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(runJobs(3, {"pad:1/1/2"}), ElementsAre("8 end", "saved step 3"));
  // The last rank's tokens start at 80, outside the table. The first has no share of a step.
  EXPECT_THAT(runJobs(5, {"pad:1////", "pad:////1"}),
              ElementsAre(mentions("shared", "share of a step is 0"),
                          mentions("shared: the index 80"), mentions("an earlier step failed")));
}

}  // namespace
}  // namespace partita
