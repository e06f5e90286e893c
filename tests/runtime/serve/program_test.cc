// `program generate` on the toy model: its files, pipes and ranks.

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "tests/runtime/core/process.h"
#include "tests/runtime/serve/answers.h"
#include "tests/runtime/serve/toy_model.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

// The parameter is the number of ranks.
class GenerateProgram : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    fs::copy_file(TOY_PROGRAM, at("program"));
    write("checksum", std::to_string(toy::writeFolder(at(""), toy::limits(4), GetParam())));
  }

  fs::path at(const std::string& name) const { return folder_.path() / name; }
  void write(const std::string& name, const std::string& text) const {
    writeFileAtomically(at(name), text);
  }
  Process start(const std::string& script) const {
    return {folder_.path(),
            {"bash", "-c", "set -o pipefail; p=$PWD/program; export TMPDIR=$PWD; " + script}};
  }
  Outcome shell(const std::string& script) const { return start(script).wait(); }
  void writeRequests(int count) const {
    std::string lines;
    for (int id = 0; id < count; ++id) lines += requestLine(id, promptOf(id), 2);
    write("requests", lines);
  }
  static toy::Tokens promptOf(int id) { return {id % 40, id / 40 % 40, 3}; }
  static void expectAnswers(const std::string& text, int count) {
    auto answers = answersIn(text);
    ASSERT_EQ(answers.size(), count);
    for (int id = 0; id < count; ++id) {
      ASSERT_EQ(answers[id]["output_ids"], toy::greedyAfter(promptOf(id), 2));
    }
  }
  void expectRefusal(const std::string& arguments, const std::string& part) const {
    const Outcome outcome = shell("$p generate " + arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, testing::MatchesRegex("error: [^\n]*\n"));
    EXPECT_THAT(outcome.err, HasSubstr(part));
  }

 private:
  TemporaryFolder folder_;
};

INSTANTIATE_TEST_SUITE_P(Ranks, GenerateProgram, testing::Values(1, 2),
                         testing::PrintToStringParamName());

TEST_P(GenerateProgram, BadLinesGetErrorsOfTheirOwnAndTheOthersFinish) {
  std::string last = requestLine("last", {3}, 2);
  last.pop_back();
  write("requests", requestLine("first", {1, 2}, 5) + "\r\n" + "not json\n" +
                        requestLine("long", toy::Tokens(70, 1), 1) +
                        requestLine("poisoned", {toy::kPoison}, 1) + R"({"id": "huge", )" +
                        std::string(size_t{17} << 20, ' ') + "\n" + last);
  const Outcome outcome = shell("$p generate --requests requests --outputs outputs");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("3 requests were refused"));
  auto answers = answersIn(readFile(at("outputs")));
  EXPECT_EQ(answers.size(), 6);
  EXPECT_EQ(answers["first"], json({{"id", "first"},
                                    {"output_ids", toy::greedyAfter({1, 2}, 5)},
                                    {"finish_reason", "length"}}));
  EXPECT_EQ(answers["last"]["output_ids"], toy::greedyAfter({3}, 2));
  EXPECT_EQ(answers[nullptr]["line"], 3);
  EXPECT_THAT(answers["long"].value("error", ""), HasSubstr("--kv-cache-tokens"));
  EXPECT_THAT(answers["huge"].value("error", ""), HasSubstr("line 6: the line is longer"));
  EXPECT_THAT(answers["poisoned"].value("error", ""), HasSubstr("not finite"));
}

TEST_P(GenerateProgram, AnswersAndStreamsBeforeItsInputEnds) {
  ASSERT_EQ(shell("mkfifo in out").status, 0);
  const Process process = start("exec $p generate --requests - --outputs - <in >out");
  std::ofstream requests(at("in"));
  std::ifstream answers(at("out"));
  const auto nextLine = [&] {
    std::string line;
    std::getline(answers, line);
    return json::parse(line);
  };
  // Half a line must not hold up the request before it.
  const std::string second = requestLine("b", {8}, 3);
  requests << requestLine("a", {5}, 3, {{"stream", true}}) << second.substr(0, 9) << std::flush;
  const toy::Tokens expected = toy::greedyAfter({5}, 3);
  for (const int32_t token : expected) {
    EXPECT_EQ(nextLine(), json({{"id", "a"}, {"token_id", token}}));
  }
  EXPECT_EQ(nextLine()["output_ids"], expected);
  requests << second.substr(9) << std::flush;
  EXPECT_EQ(nextLine()["output_ids"], toy::greedyAfter({8}, 3));
  kill(process.id(), SIGTERM);
  EXPECT_EQ(process.wait().status, 143);
}

TEST_P(GenerateProgram, ALongPipeLosesNoLine) {
  writeRequests(4000);
  const Outcome outcome = shell("cat requests | $p generate --requests - | cat");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expectAnswers(outcome.out, 4000);
}

TEST_P(GenerateProgram, TakesTheShellsOwnDescriptorsAndNoRequestsAtAll) {
  writeRequests(3);
  expectAnswers(shell("$p generate --requests <(cat requests) --outputs /dev/fd/7 7>&1").out, 3);
  const Outcome outcome = shell("$p generate --requests - --outputs - </dev/null");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out + outcome.err, "");
}

TEST_P(GenerateProgram, AReaderThatLeavesEndsTheJob) {
  write("requests", requestLine(0, {1}, 2));
  const Outcome outcome =
      shell("yes $(<requests) | $p generate --requests - | head -n 1; exit ${PIPESTATUS[1]}");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_EQ(outcome.err, "error: standard output: writing failed: Broken pipe\n");
}

TEST_P(GenerateProgram, ARefusedCallLeavesTheOutputsAlone) {
  writeRequests(1);
  write("outputs", "earlier");
  const std::string requests = readFile(at("requests"));
  expectRefusal("--requests absent --outputs outputs", "absent: cannot be read");
  expectRefusal("--requests . --outputs outputs", "folder");
  expectRefusal("--outputs outputs", "--requests is missing");
  expectRefusal("--requests requests --outputs outputs --weights absent", "absent");
  expectRefusal("--requests requests --outputs absent/outputs", "cannot be written");
  expectRefusal("--requests - --outputs ./requests <requests", "holds the requests");
  expectRefusal("--requests requests --inputs x", "an option of `run`");
  EXPECT_EQ(readFile(at("outputs")), "earlier");
  EXPECT_EQ(readFile(at("requests")), requests);
}

TEST_P(GenerateProgram, ABenchmarkDecodesAtTheSizeAskedForOrOnTheRequests) {
  json report = json::parse(shell("$p generate --benchmark 200 --sequences 2 --context 32").out);
  EXPECT_GT(report["median_ms"], 0);
  EXPECT_GT(report["peak_bytes"], 0);
  EXPECT_EQ(report["sequences"], 2);
  EXPECT_EQ(report["context"], 32);
  expectRefusal("--benchmark 1 --sequences 2 --context 33", "--kv-cache-tokens 96");

  writeRequests(6);
  report = json::parse(shell("$p generate --benchmark 3 --requests requests --outputs o").out);
  EXPECT_EQ(report["sequences"], toy::kSequences);
  expectAnswers(readFile(at("o")), 6);
}

}  // namespace
}  // namespace partita
