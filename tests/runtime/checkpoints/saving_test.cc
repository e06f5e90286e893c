#include <csignal>
#include <set>
#include <utility>

#include "tests/base/checkpoints/faults.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Saving : public testing::Test {
 protected:
  void save(float start) const {
    saveTensors(folder, {{"w", {4, 100}, ramp(400, start)}}, 2, {{"config.json", "{}"}});
  }
  std::string refusal() const {
    return refusalOf([&] { save(0); });
  }

  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "runs/ckpt";
};

TEST_F(Saving, ReplacesTheLastCheckpointAndKeepsTheUsersFiles) {
  save(1);
  writeFileAtomically(folder / "log.jsonl", "mine");
  save(2);
  EXPECT_EQ(readWhole(folder, "w"), ramp(400, 2));
  EXPECT_THAT(namesIn(folder), ElementsAre("checkpoint.json", "log.jsonl", "shards-2"));
}

TEST_F(Saving, KilledAtAnyPointLeavesTheOldCheckpointOrTheNew) {
  if (!killAtSystemCall(0, [] {})) GTEST_SKIP() << "this machine does not allow ptrace";
  std::set<std::vector<float>> outcomes;
  for (int calls = 0;; ++calls) {
    save(1);
    ASSERT_EQ(namesIn(folder).size(), 2) << "what a killed save left was not removed";
    if (!killAtSystemCall(calls, [&] { save(2); })) break;
    outcomes.insert(readWhole(folder, "w"));
  }
  EXPECT_THAT(outcomes, ElementsAre(ramp(400, 1), ramp(400, 2)));
}

TEST_F(Saving, KilledTheFirstTimeDoesNotStopTheNextRun) {
  if (!killAtSystemCall(0, [] {})) GTEST_SKIP() << "this machine does not allow ptrace";
  for (int calls = 0; killAtSystemCall(calls, [&] { save(1); }); ++calls) {
    if (holdsCheckpoint(folder)) ASSERT_EQ(readWhole(folder, "w"), ramp(400, 1));
    ASSERT_NO_THROW(CheckpointUpdate{folder});
    remove_all(folder);
  }
}

TEST_F(Saving, OutOfSpaceFailsAndLeavesTheLastCheckpoint) {
  // The shards of the first are the larger files, and the index of the second.
  for (const int64_t columns : {4000, 2}) {
    saveTensors(folder, {{"w", {columns}, ramp(columns, 1)}});
    const std::vector<std::string> before = namesIn(folder);
    const pid_t child = startChild([&] {
      std::signal(SIGXFSZ, SIG_IGN);
      const rlimit limit = {400, 400};
      setrlimit(RLIMIT_FSIZE, &limit);
      saveTensors(folder, {{"w", {columns}, ramp(columns, 2)}});
    });
    EXPECT_EQ(exitStatusOf(child), static_cast<int>(Error::Kind::Failed));
    EXPECT_EQ(readWhole(folder, "w"), ramp(columns, 1));
    EXPECT_EQ(namesIn(folder), before);
  }
}

TEST_F(Saving, OnADiskThatFillsAtAnyPointLeavesTheOldCheckpointOrTheNew) {
  if (!canFillDisk()) GTEST_SKIP() << "this needs ptrace on x86-64";
  int calls = 0;
  for (;; ++calls) {
    save(1);
    const std::optional<int> status = fillDiskAtCall(calls, [&] { save(2); });
    if (!status) break;
    ASSERT_GT(*status, 0) << "no error after call " << calls;
    ASSERT_THAT(readWhole(folder, "w"), testing::AnyOf(ramp(400, 1), ramp(400, 2)));
  }
  EXPECT_GT(calls, 20);
  EXPECT_EQ(readWhole(folder, "w"), ramp(400, 2));
}

TEST_F(Saving, WithASliceMissingIsNotCommitted) {
  save(1);
  CheckpointIndex index = CheckpointReader(folder).index();
  index.tensors[0].slices.pop_back();
  EXPECT_THAT(refusalOf([&] { CheckpointUpdate(folder).commit(index); }), mentions("parameter/w"));
  EXPECT_EQ(readWhole(folder, "w"), ramp(400, 1));
}

TEST_F(Saving, ThatIsGivenUpLeavesNoFolder) {
  EXPECT_TRUE(is_directory(CheckpointUpdate(folder / "").files()));
  EXPECT_THAT(namesIn(scratch.path()), IsEmpty());
  EXPECT_FALSE(holdsCheckpoint(folder));
}

TEST_F(Saving, RefusesAPathThatHoldsAnythingElse) {
  create_directories(folder.parent_path());
  writeFileAtomically(folder, "mine");
  EXPECT_THAT(refusal(), mentions(folder.string(), "is a file"));
  EXPECT_THAT(refusalOf([&] { CheckpointUpdate(folder / "below"); }), mentions("cannot be made"));
  for (const char* name : {"notes.txt", "shards-1/notes.txt", "checkpoint.json"}) {
    remove_all(folder);
    create_directories((folder / name).parent_path());
    writeFileAtomically(folder / name, "{}");
    EXPECT_THAT(refusal(), mentions(folder.string(), "weight checkpoint"));
    EXPECT_THAT(refusalOf([&] { holdsCheckpoint(folder); }), mentions(folder.string()));
    EXPECT_EQ(readFile(folder / name), "{}");
    EXPECT_EQ(namesIn(folder).size(), 1);
  }
}

TEST_F(Saving, DoesNotTakeALostIndexForAKilledFirstSave) {
  save(1);
  save(2);
  fs::remove(folder / "checkpoint.json");
  EXPECT_THAT(refusal(), mentions("shards-2", "lost"));
  EXPECT_TRUE(exists(folder / "shards-2" / shardName(0)));
}

TEST_F(Saving, DoesNotDisturbAReaderOfTheLastCheckpoint) {
  // The second has more shards than a reader keeps open, so the reader starts again.
  for (const auto& [ranks, expected] : {std::pair(2, 1.0F), {300, 2.0F}}) {
    saveTensors(folder, {{"w", {300}, ramp(300, 1)}}, ranks);
    std::vector<float> values(300);
    bool hasSaved = false;
    readOneState(folder, [&](CheckpointReader& reader) {
      if (!std::exchange(hasSaved, true)) saveTensors(folder, {{"w", {300}, ramp(300, 2)}});
      reader.checkFiles();
      reader.read(*reader.find("w", SavedRole::Parameter), Slice::whole(300), {0, 300},
                  reinterpret_cast<std::byte*>(values.data()));
    });
    EXPECT_EQ(values, ramp(300, expected));
  }
}

TEST_F(Saving, RefusesAFolderThatAnotherJobIsSavingTo) {
  const CheckpointUpdate other(folder);
  EXPECT_THAT(refusal(), mentions("another job"));
  EXPECT_TRUE(exists(other.files()));
}

}  // namespace
}  // namespace partita
