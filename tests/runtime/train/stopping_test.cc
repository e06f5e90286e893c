#include <csignal>

#include "tests/runtime/train/tracing_folder.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// A run that would never end by itself.
class Stopping : public TracingFolder, public testing::WithParamInterface<Shape> {
 protected:
  Stopping() {
    makeFolder(tokenModel(GetParam()));
    writeTensors(at("data"), {tokenRows(0, 10)});
  }

  // Returns once a step has been logged.
  void begin(Words words = {}, const Words& more = {"--save", "ckpt"}) {
    words.insert(words.end(), {at("model/program"), "train", "--data", "data", "--steps",
                               "999999999", "--epochs", "999999999", "--log", "log"});
    words.insert(words.end(), more.begin(), more.end());
    job.emplace(at(""), words);
    const auto hasLogged = [&] { return fs::exists(at("log")) && fs::file_size(at("log")) > 0; };
    for (int wait = 0; wait < 6000 && !hasLogged(); ++wait) usleep(10000);
    ranks = descendantsOf(job->id(), "program");
  }
  Words ownMpirun() const { return mpirun(static_cast<int>(elementCount(GetParam())), at("")); }
  pid_t launchedMpirun() const { return descendantsOf(job->id(), "mpirun").at(0); }

  Outcome end() const {
    Outcome outcome = job->wait();
    for (const pid_t rank : ranks) EXPECT_FALSE(fs::exists(concat("/proc/", rank, "/exe")));
    return outcome;
  }
  void expectLastLoggedStepSaved() const {
    const size_t steps = read("log").size();
    train(concat("--resume ckpt --log log --steps ", steps + 1));
    EXPECT_EQ(read("log").size(), steps + 1);
    EXPECT_EQ(rowsSeen().at(0), steps % 3 * 4);
  }
  void expectOrderlyStop() const {
    const Outcome outcome = end();
    EXPECT_EQ(outcome.status, 143) << outcome.err;
    EXPECT_THAT(outcome.err, mentions(concat("stopped after step ", read("log").size(), ",")));
    expectLastLoggedStepSaved();
  }

  std::optional<Process> job;
  std::vector<pid_t> ranks;
};
INSTANTIATE_TEST_SUITE_P(Meshes, Stopping,
                         testing::Values(Shape{1, 1}, Shape{2, 1}, Shape{2, 2, 1}));

class StoppingStages : public Stopping {};
INSTANTIATE_TEST_SUITE_P(Meshes, StoppingStages, testing::Values(Shape{2, 2, 1}));

TEST_P(Stopping, SigtermSavesTheLastLoggedStep) {
  begin();
  kill(job->id(), SIGTERM);
  expectOrderlyStop();
}

TEST_P(Stopping, SighupSavesTheLastLoggedStep) {
  begin();
  kill(job->id(), SIGHUP);
  EXPECT_EQ(end().status, 128 + SIGHUP);
  expectLastLoggedStepSaved();
}

TEST_P(StoppingStages, SigtermToOneRankSaves) {
  begin();
  kill(ranks.at(3), SIGTERM);
  expectOrderlyStop();
}

TEST_P(StoppingStages, SigtermToTheLaunchersMpirunSaves) {
  begin();
  kill(launchedMpirun(), SIGTERM);
  expectOrderlyStop();
}

// As a scheduler or a service manager sends it.
TEST_P(StoppingStages, SigtermToEveryProcessSaves) {
  begin();
  kill(launchedMpirun(), SIGTERM);
  kill(job->id(), SIGTERM);
  for (const pid_t rank : ranks) kill(rank, SIGTERM);
  expectOrderlyStop();
}

TEST_P(StoppingStages, SigtermToOneRankEndsARunThatSavesNothing) {
  begin({}, {});
  kill(ranks.at(1), SIGTERM);
  EXPECT_EQ(end().status, 143);
}

TEST_P(StoppingStages, Sigusr1ToYourOwnMpirunSaves) {
  begin(ownMpirun());
  kill(job->id(), SIGUSR1);
  expectOrderlyStop();
}

TEST_P(StoppingStages, SigtermToYourOwnMpirunSavesWithinItsTimeout) {
  Words words = ownMpirun();
  words.insert(words.end(), {"--mca", "odls_base_sigkill_timeout", "3"});
  begin(words);
  kill(job->id(), SIGTERM);
  EXPECT_NE(job->wait().status, 0);
  expectLastLoggedStepSaved();
}

TEST_P(StoppingStages, ADeadRankEndsTheJobWithOneMessageAndLeavesTheLastCheckpoint) {
  train("--data data --steps 2 --save ckpt");
  begin({}, {"--resume", "ckpt", "--save", "ckpt"});
  kill(ranks.at(2), SIGKILL);
  const Outcome outcome = end();
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err,
              testing::MatchesRegex(
                  "(step [^\n]*\n)*error: rank [0-3] on [^ ]+ was ended by signal 9 [^\n]*\n"));
  EXPECT_THAT(train("--resume ckpt --steps 0 --eval-data data").out, mentions("\"step\": 2,"));
}

TEST_P(StoppingStages, RanksDoNotOutliveAKilledLauncher) {
  begin();
  kill(job->id(), SIGKILL);
  const auto isAlive = [](pid_t rank) { return fs::exists(concat("/proc/", rank, "/exe")); };
  for (int wait = 0; wait < 6000 && std::ranges::any_of(ranks, isAlive); ++wait) usleep(10000);
  end();
}

}  // namespace
}  // namespace partita
