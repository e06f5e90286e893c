// GPT-2 trains with a stage on each of two hosts, which are network namespaces.

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/support/error.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using ::testing::HasSubstr;

class TwoHosts : public CommandTest {
 protected:
  void SetUp() override {
    const Outcome probe = Process(at(""), {"unshare", "--map-root-user", "--net", "--uts", "--pid",
                                           "--mount-proc", "--kill-child", "true"})
                              .wait();
    if (probe.status != 0) GTEST_SKIP() << "this machine permits no namespaces: " << probe.err;
    succeed(Words{"compile",
                  inCases("gpt2/hf"),
                  "-o",
                  "out",
                  "--target",
                  "cpu",
                  "--train",
                  "--loss",
                  "causal-lm",
                  "--devices",
                  "4",
                  "--mode",
                  "data-parallel",
                  "--pipeline",
                  "2",
                  "--virtual-stages",
                  "2",
                  "--microbatches",
                  "4",
                  "--segment",
                  "layer"} +
            textDims());
  }

  Process train(const Words& launcher, const Words& options) const {
    return {at(""), Words{inSource("tests/end_to_end/multi_host/two_hosts.sh")} + launcher +
                        Words{"out/program", "train", "--data", inCases("gpt2/train.safetensors"),
                              "--log", "log"} +
                        pyTorch_.at("flags").get<Words>() + options};
  }
  std::vector<Json> logged() const {
    std::vector<Json> lines;
    std::ifstream log(at("log"));
    for (std::string line; std::getline(log, line) && !log.eof();) {
      lines.push_back(Json::parse(line));
    }
    return lines;
  }
  void expectPyTorchsSteps() const {
    const std::vector<Json> lines = logged();
    ASSERT_EQ(lines.size(), 4);
    for (size_t step = 0; step < lines.size(); ++step) {
      for (const char* key : {"loss", "grad_norm"}) {
        EXPECT_NEAR(lines[step].at(key).get<double>(), pyTorch_.at(key)[step].get<double>(), 5e-4);
      }
    }
  }
  void awaitStep(size_t step) const {
    for (int wait = 0; wait < 12000 && logged().size() < step; ++wait) usleep(10000);
  }

 private:
  Json pyTorch_ = Json::parse(readFile(inCases("gpt2/case.json")))["train"]["runs"]["adamw"];
};

// One test, since compiling takes longer than all its runs.
TEST_F(TwoHosts, APipelineTrainsResumesStopsAndFailsAsOnOne) {
  const Words mpirun = {"mpirun", "--hostfile", "hosts", "-np", "4", "-x", "LD_LIBRARY_PATH"};
  Outcome outcome = train(mpirun, {"--steps", "2", "--save", "ckpt"}).wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  outcome = train(mpirun, {"--steps", "4", "--resume", "ckpt"}).wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expectPyTorchsSteps();
  // Two steps' [8, 16, width] floats crossed three boundaries, forwards and backwards.
  const auto width =
      Json::parse(readFile(inCases("gpt2/hf/config.json"))).at("n_embd").get<int64_t>();
  int64_t sent = 0, received = 0;
  std::ifstream(at("link_bytes")) >> sent >> received;
  EXPECT_GT(std::min(sent, received), width * 8 * 16 * 4 * 2 * 3);

  const Words launcher = {"env", "OMPI_MCA_orte_default_hostfile=hosts", "NCCL_DEBUG=WARN",
                          "NCCL_HOSTID=first", "HF_TOKEN=secret"};
  const Words forEver = {"--steps",  "999999", "--epochs", "999999",
                         "--resume", "ckpt",   "--save",   "ckpt"};
  bool isOpenMpi5 = false;
  const auto signalSecondHost = [&](int signal, const Words& options = {}) {
    const size_t before = logged().size();
    const Process job = train(launcher, forEver + options);
    awaitStep(before + 1);
    std::vector<pid_t> daemons = descendantsOf(job.id(), "orted");
    isOpenMpi5 = daemons.empty();
    if (isOpenMpi5) daemons = descendantsOf(job.id(), "prted");
    const std::vector<pid_t> ranks =
        daemons.empty() ? daemons : descendantsOf(daemons[0], "program");
    EXPECT_EQ(ranks.size(), 2);
    for (const pid_t rank : ranks) {
      std::string environment;
      std::getline(std::ifstream(concat("/proc/", rank, "/environ")), environment, '\377');
      EXPECT_THAT(environment, HasSubstr("NCCL_DEBUG=WARN"));
      EXPECT_EQ(environment.find("NCCL_HOSTID"), std::string::npos);
      EXPECT_EQ(environment.find("HF_TOKEN"), std::string::npos);
    }
    kill(ranks.empty() ? job.id() : ranks[0], ranks.empty() ? SIGKILL : signal);
    return job.wait();
  };
  outcome = signalSecondHost(SIGTERM);
  EXPECT_EQ(outcome.status, 143) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("stopped after step " + logged().back().at("step").dump()));

  outcome = signalSecondHost(SIGSTOP, {"--timeout", "2"});
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, ::testing::ContainsRegex("error: rank [23] on second has not answered"));

  outcome = signalSecondHost(SIGKILL);
  EXPECT_EQ(outcome.status, 3);
  // There, a rank whose socket has closed may abort before mpirun sees the death.
  if (isOpenMpi5 && outcome.err.find("Socket closed") != std::string::npos) return;
  EXPECT_THAT(outcome.err, ::testing::MatchesRegex("(step [^\n]*\n)*error: rank [23] on [^ ]+ was "
                                                   "ended by signal 9 [^\n]*\n"));
}

}  // namespace
}  // namespace partita::testing
