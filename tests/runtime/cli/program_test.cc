#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/runtime/core/lookup_folder.h"
#include "tests/runtime/core/process.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::StartsWith;

class Program : public testing::TestWithParam<Shape> {
 protected:
  Program() {
    writeFileAtomically(folder / "checksum", std::to_string(checksum));
    fs::copy_file(LOOKUP_PROGRAM, folder / "program");
    writeFileAtomically(outputs, "kept");
  }

  Process start(const std::vector<std::string>& arguments, std::vector<std::string> words = {}) {
    words.push_back(folder / "program");
    words.insert(words.end(), arguments.begin(), arguments.end());
    return {scratch.path(), words};
  }
  Process startOn(const std::vector<HostTensor>& inputs, std::vector<std::string> words = {}) {
    writeTensors(scratch.path() / "in put.npz", inputs);
    return start({"run", "--inputs", "in put.npz", "--outputs=out.safetensors"}, std::move(words));
  }
  Process startWithMask(int64_t value) {
    return startOn({tokens("ids", {0, 1, 2}), tokens("mask", {value, 1, 1})});
  }
  Process startImpatiently(int64_t mask, std::vector<std::string> words = {}) {
    writeTensors(scratch.path() / "in", {tokens("ids", {0, 1, 2}), tokens("mask", {mask, 1, 1})});
    return start({"run", "--inputs=in", "--outputs=out.safetensors", "--timeout=2"},
                 std::move(words));
  }
  // The only line of a run that fails with `status` and changes nothing.
  std::string errorOf(const Process& process, int status) {
    const Outcome outcome = process.wait();
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_THAT(outcome.err, StartsWith("error: "));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
    EXPECT_EQ(readFile(outputs), "kept");
    return outcome.err;
  }

  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "moved here",
                 outputs = scratch.path() / "out.safetensors";
  const uint32_t checksum = writeLookupFolder(folder, GetParam());
  const int ranks = static_cast<int>(elementCount(GetParam()));
};

INSTANTIATE_TEST_SUITE_P(Meshes, Program, testing::Values(Shape{1, 1}, Shape{3, 2}));

TEST_P(Program, RunsAnyNumberOfRowsAndAssemblesWholeOutputs) {
  const std::vector<int64_t> ids = {0, 1, 2, 3, 4, 5, 6, 6, 6, 0, 0, 0, 5, 3, 1, 2, 2, 4};
  const std::vector<int64_t> mask = {1, 1, 1, 1, 1, 0, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 1};
  const Outcome outcome = startOn({tokens("mask", mask), tokens("ids", ids)}).wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out + outcome.err, "");
  const std::vector<HostTensor> got = readTensors(outputs);
  ASSERT_EQ(got.size(), 2);
  EXPECT_EQ(got[0].shape, (Shape{6, 3, 5}));
  const std::vector<double> embedded = toDoubles(got[0]);
  for (size_t at = 0; at < embedded.size(); ++at) {
    EXPECT_EQ(embedded[at], (10 * ids[at / 5] + at % 5) * mask[at / 5]) << at;
  }
  EXPECT_EQ(got[1].type, DType::F64);
  EXPECT_THAT(toDoubles(got[1]), ElementsAre(180, 370, 310, 30, 480, 320));
}

TEST_P(Program, GivesNoRowsForNoRows) {
  ASSERT_EQ(startOn({tokens("ids", {})}).wait().status, 0);
  EXPECT_EQ(readTensors(outputs).at(0).shape, (Shape{0, 3, 5}));
}

TEST_P(Program, SummarisesOutputsAndNotesExtraTensors) {
  writeTensors(scratch.path() / "in", {tokens("ids", {0, 1, 2}), tokens("labels", {0, 0, 0})});
  const Outcome outcome = start({"run", "--inputs", "in"}).wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, mentions("embedded: f32[1, 3, 5]", "max 24", "total: f64[1] = 180\n"));
  EXPECT_EQ(outcome.err, "note: ignoring labels: the model's inputs are ids, mask\n");
}

TEST_P(Program, RefusesAnExtraTensorThatTransformersWouldUse) {
  for (const char* name : {"position_ids", "token_type_ids"}) {
    EXPECT_THAT(errorOf(startOn({tokens("ids", {0, 1, 2}), tokens(name, {0, 0, 0})}), 2),
                mentions(name, "remove it"));
  }
}

TEST_P(Program, RefusesAnIndexOutOfRangeOnTheLastRankOfALaterBatch) {
  std::vector<int64_t> ids(24, 1);
  ids.back() = 9999;
  EXPECT_THAT(errorOf(startOn({tokens("ids", ids)}), 2),
              mentions("ids", "embedding", "9999", " 7 "));
}

TEST_P(Program, RefusesBadCalls) {
  EXPECT_THAT(errorOf(startOn({tokens("mask", {1, 1, 1})}), 2), mentions("in put.npz", "ids"));
  EXPECT_THAT(errorOf(start({"run"}), 2), mentions("ids", "--inputs"));
  EXPECT_THAT(errorOf(start({"run", "--inputs", "absent"}), 2), mentions("absent"));
  EXPECT_THAT(errorOf(start({"train"}), 2), mentions("--train"));
  EXPECT_THAT(errorOf(start({"run", "--benchmark=1", "--weights", "absent"}), 2),
              mentions("absent"));
  EXPECT_THAT(errorOf(start({"run", "--benchmark", "0"}), 2), mentions("--benchmark 0"));
  EXPECT_THAT(errorOf(start({"run", "--inputs"}), 2), mentions("--inputs", "value"));
  EXPECT_THAT(errorOf(start({"run", "--input=x"}), 2), mentions("--input=x"));
  EXPECT_THAT(start({"run", "--help"}).wait().out, StartsWith("Usage"));
}

TEST_P(Program, RefusesAnUnfitOutputPathBeforeRunning) {
  writeTensors(scratch.path() / "in", {tokens("ids", {0, 1, 2}), tokens("mask", {66, 1, 1})});
  for (const char* path : {"absent/out", "moved here", "two.npy"}) {
    EXPECT_THAT(errorOf(start({"run", "--inputs", "in", "--outputs", path}), 2), mentions(path));
  }
}

TEST_P(Program, RefusesADamagedFolder) {
  fs::resize_file(folder / "weights/table", 142);
  EXPECT_THAT(errorOf(startWithMask(1), 2), mentions("weights/table", "cut off"));
  writeFileAtomically(folder / "program.json", toJson(lookupManifest({2, 1})));
  EXPECT_THAT(errorOf(startWithMask(1), 2), mentions("program.json"));
}

TEST_P(Program, EndsTheJobWhenOneRankFails) {
  EXPECT_THAT(errorOf(startWithMask(66), 3), mentions("the step broke"));
  if (ranks > 1) {
    EXPECT_THAT(errorOf(startWithMask(77), 3), mentions("signal 9"));
  }
}

TEST_P(Program, StopsOnSigtermAndLeavesNothing) {
  const Process process = startWithMask(88);
  for (int wait = 0; wait < 6000 && !process.errorSoFar().ends_with("waits\n"); ++wait)
    usleep(10000);
  const std::string note = process.errorSoFar();
  kill(process.id(), SIGTERM);
  const Outcome outcome = process.wait();
  ASSERT_THAT(note, StartsWith("note: process "));
  EXPECT_EQ(outcome.status, 143);
  EXPECT_EQ(outcome.err, note);
  EXPECT_FALSE(fs::exists(concat("/proc/", std::stoi(note.substr(14)))));
  EXPECT_EQ(readFile(outputs), "kept");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 3);
}

TEST_P(Program, EndsTheJobOverAFrozenOrHungRankButWaitsForASlowOne) {
  EXPECT_THAT(errorOf(start({"run", "--timeout", "0"}), 2), mentions("--timeout 0"));
  if (ranks == 1) return;
  const Process frozen = startImpatiently(99);
  EXPECT_THAT(errorOf(frozen, 3), mentions("rank 5 on ", "frozen"));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 3);
  const Outcome hung = startImpatiently(88, mpirun(ranks, scratch.path())).wait();
  EXPECT_EQ(hung.status, 3);
  EXPECT_THAT(hung.err, mentions("error: rank 5 on ", "has done nothing"));
  const Outcome slow = startImpatiently(55).wait();
  EXPECT_EQ(slow.status, 0) << slow.err;
}

TEST_P(Program, WaitsForARankThatWaitsForAPipe) {
  if (ranks == 1) return;
  const Outcome outcome = startImpatiently(44).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_P(Program, StartsItsRanksFromASlurmShell) {
  const std::vector<std::string> shell = {"env", "SLURM_STEP_ID=0", "SLURM_PROCID=0",
                                          "SLURM_PTY_PORT=1"};
  for (const std::vector<std::string>& step : {std::vector<std::string>{"SLURM_STEP_NUM_TASKS=8"},
                                               {"SLURM_STEP_NUM_TASKS=1", "PMI_SIZE=1"}}) {
    std::vector<std::string> words = shell;
    words.insert(words.end(), step.begin(), step.end());
    const Outcome outcome = startOn({tokens("ids", {0, 1, 2})}, words).wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
}

TEST_P(Program, IsOneRankUnderMpirun) {
  const std::vector<HostTensor> inputs = {tokens("ids", {0, 1, 2})};
  const Outcome wrong = startOn(inputs, mpirun(ranks + 1, scratch.path())).wait();
  EXPECT_EQ(wrong.status, 2);
  EXPECT_THAT(wrong.err, mentions(concat("compiled for ", ranks), concat("has ", ranks + 1)));
  EXPECT_EQ(wrong.err.find("error: "), wrong.err.rfind("error: "));
  ASSERT_EQ(startOn(inputs, mpirun(ranks, scratch.path())).wait().status, 0);
  EXPECT_THAT(toDoubles(readTensors(outputs).at(1)), ElementsAre(180));
}

TEST_P(Program, NeedsMpirunOnlyForSeveralDevices) {
  const Process process = startOn({tokens("ids", {0, 1, 2})}, {"env", "PATH=/absent"});
  if (ranks == 1) {
    EXPECT_EQ(process.wait().status, 0);
  } else {
    EXPECT_THAT(errorOf(process, 3), mentions("mpirun"));
  }
}

TEST_P(Program, BenchmarksOnRandomInputs) {
  const Outcome outcome = start({"run", "--benchmark", "3"}).wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 1);
  const auto figures = nlohmann::json::parse(outcome.out);
  EXPECT_GT(figures.at("median_ms").get<double>(), 0);
  EXPECT_EQ(figures.at("peak_bytes"), 2048 + 256);
  EXPECT_GT(figures.at("resident_bytes").get<int64_t>(), 1 << 20);
}

}  // namespace
}  // namespace partita
