#include "strategy/formats/checkpoint.h"
#include "tests/tools/strategy/support.h"

namespace partita::testing {
namespace {

class StrategyCommand : public StrategyTest {
 protected:
  std::string print(const Words& words) const { return succeed(Words{"strategy"} + words).out; }

  std::string differences(const std::string& first, const std::string& second) const {
    const Outcome outcome = call({"strategy", "diff", first, second});
    EXPECT_EQ(outcome.status, 1) << outcome.out << outcome.err;
    return outcome.out;
  }

  // x -> a -> b -> c, with round costs.
  static Plan chain() {
    Plan plan{.mesh = {{2, 2}}, .cluster = clusterNamed("h100"), .stepSeconds = 0.01};
    plan.peakBytes = {.weights = 3072, .activations = 1024};
    plan.inputs = {{"x", {4}, {1}, {4}, {{{}}}, 16}};
    plan.parameters = {{"w", {5, 8}, {2, 2}, {5, 8}, {{{1}, {0}}}, 3072}};
    plan.ops = {
        {.name = "a", .seconds = 0.001, .reads = {"x"}, .resultBytes = 100, .liveBytes = 1},
        {.name = "b", .seconds = 0.002, .reads = {"a"}, .resultBytes = 200, .liveBytes = 2},
        {.name = "c", .seconds = 0.007, .reads = {"b", "w"}, .resultBytes = 800, .liveBytes = 3}};
    PlannedOp& last = plan.ops[2];
    last.parameters = {"w"};
    last.tuples = {{1, 2}, {2, 2}};
    last.chosenBy = Source::Search;
    last.runnersUp = {{{{4, 1}, {1, 1}}, -0.002, 9216}, {{{1, 1}, {1, 4}}, 0.003, -512}};
    return plan;
  }
};

TEST_F(StrategyCommand, ShowFoldsLayersInEveryFormat) {
  save("saved", llama() + Words{"--devices", "2", "--tensor-parallel", "2"});
  for (const char* format : {"partita", "json", "mindspore"}) {
    convert("saved", format, format);
    EXPECT_THAT(print({"show", format}), AllOf(HasSubstr("model.layers.*.mlp.up_proj.weight"),
                                               Not(HasSubstr("layers.1.mlp.up_proj"))));
    EXPECT_THAT(print({"show", format, "--all-layers"}), HasSubstr("layers.1.mlp.up_proj"));
    Json shown = Json::parse(print({"show", format, "--json"}));
    EXPECT_EQ(shown["format"], format == std::string("mindspore") ? "mindspore" : "partita");
    EXPECT_EQ(itemNamed(shown["parameters"], "model.layers.1.mlp.down_proj.weight")["slices"],
              Json({1, 2}));
    EXPECT_EQ(shown.contains("step_seconds"), format == std::string("partita"));
  }
}

TEST_F(StrategyCommand, ShowDrawsWhichRankHoldsWhichSlice) {
  saveStrategyCheckpoint(chain(), at("chain"));
  EXPECT_THAT(print({"show", "chain", "--tensor", "w"}), HasSubstr(R"(
            [:,0:4]   [:,4:8]
          +---------+---------+
  [0:2,:] | 0       | 2       |
          +---------+---------+
  [2:5,:] | 1       | 3       |
          +---------+---------+
)"));
  EXPECT_THAT(print({"show", "chain", "--tensor", "x"}), HasSubstr("| 0-3 |"));
  write("wide", wire::start() + wire::layout("w", {64, 8}, {{-1, 0}}));
  EXPECT_THAT(print({"show", "wide", "--tensor", "w"}), HasSubstr("[:,2/8]  1,9,17,...,505\n"));
  expectRefusal({"strategy", "show", "chain", "--tensor", "ww"}, {"ww", "nearest name is w"});
}

TEST_F(StrategyCommand, DiffListsOnlyWhatChanged) {
  saveSix();
  saveSix("other", {{"matmul4", "((2,2),(2,2))"}});
  for (const char* format : {"partita", "json", "mindspore"}) {
    convert("six", format, "same");
    EXPECT_THAT(print({"diff", "six", "same"}) + print({"diff", "same", "six"}),
                HasSubstr("agree"));
    EXPECT_THAT(differences("same", "other"),
                AllOf(ContainsRegex(R"(matmul4 +\(\(1,1\),\(1,8\)\) +\(\(2,2\),\(2,2\)\))"),
                      ContainsRegex(R"(weight4 +\(1,8\) +\(2,2\))"), Not(HasSubstr("weight1"))));
  }
}

TEST_F(StrategyCommand, DiffSeesJobsRanksAndCosts) {
  Plan plan = chain();
  saveStrategyCheckpoint(plan, at("first"));
  plan.dims["batch"] = 4;
  plan.parameters[0].layout.dims = {{0}, {1}};
  plan.ops[0].name = "new";
  plan.stepSeconds = 0.015;
  plan.peakBytes.weights = 2048;
  saveStrategyCheckpoint(plan, at("second"));
  EXPECT_THAT(differences("first", "second"),
              AllOf(ContainsRegex("dimension batch +- +4"), ContainsRegex(R"(new +- +\(\))"),
                    ContainsRegex(R"( a +\(\) +-)"), HasSubstr("(2,2) on axes [[0],[1]]"),
                    ContainsRegex(R"(step +10.0 ms +15.0 ms +\+5.00 ms +\+50.0%)"),
                    ContainsRegex("memory +4.00 KiB +3.00 KiB +-1.00 KiB +-25.0%")));

  const std::string op = wire::start() + wire::op("MatMul_w", {{2, 1}, {4, 1}});
  write("plain", op + wire::layout("w", {2, 4}, {{0, -1}}));
  write("sharded", op + wire::layout("w", {2, 4}, {{0, -1}}, wire::newFields(4, 2)));
  EXPECT_THAT(differences("plain", "sharded"), HasSubstr("sharded over 2 copies"));
}

TEST_F(StrategyCommand, ExplainSaysWhereTimeAndMemoryGo) {
  saveStrategyCheckpoint(chain(), at("chain"));
  const std::string text = print({"explain", "chain"});
  EXPECT_THAT(text, AllOf(ContainsRegex("7.00 ms +70% +#+ +c[^\n]*\n +2.00 ms +20% +#+ +b"),
                          ContainsRegex("3.00 KiB +75% +#+ +weights"),
                          ContainsRegex("3.00 KiB +75% +#+ +w +\\[5, 8\\] cut")));
  EXPECT_THAT(text.substr(text.find("fullest at c")),
              AllOf(HasSubstr("800 B"), HasSubstr("200 B"), Not(HasSubstr("100 B"))));
}

TEST_F(StrategyCommand, ExplainSaysWhyAnOpIsSplitSo) {
  saveStrategyCheckpoint(chain(), at("chain"));
  EXPECT_THAT(print({"explain", "chain", "w"}),
              AllOf(ContainsRegex("chosen by +the search"),
                    HasSubstr("-2.00 ms  +9.00 KiB  c=((4,1),(1,1))"),
                    HasSubstr("+3.00 ms     -512 B  c=((1,1),(1,4))"),
                    HasSubstr("would save 2.00 ms, but it needs more memory")));
  saveSix();
  EXPECT_THAT(print({"explain", "six", "matmul3"}),
              AllOf(HasSubstr("the user"), HasSubstr("partial results"), HasSubstr("Runners-up")));
  expectRefusal({"strategy", "explain", "six", "matmull3"}, {"nearest name is matmul3"});
}

TEST_F(StrategyCommand, EveryCommandReadsEveryFormat) {
  saveSix();
  for (const char* format : {"json", "mindspore"}) {
    convert("six", format, format);
    convert(format, "partita", "back");
    succeed({"strategy", "diff", format, "back"});
    EXPECT_THAT(print({"explain", format}), HasSubstr("records no costs"));
    EXPECT_THAT(print({"explain", format, "weight3"}), HasSubstr("((2,2),(2,2))"));
    print({"report", format, "-o", "page.html"});
    EXPECT_THAT(readFile(at("page.html")), HasSubstr("weight5"));
  }
}

TEST_F(StrategyCommand, NamesStayText) {
  const std::string name = "\x1b[2J\xc2\x9b";
  Plan plan = chain();
  saveStrategyCheckpoint(plan, at("plain"));
  plan.cluster.name = plan.ops[2].name = plan.ops[2].kind = plan.parameters[0].name = name;
  plan.ops[2].parameters = plan.ops[2].reads = {name};
  plan.dims[name] = 1;
  plan.training = {.lossOutput = name};
  saveStrategyCheckpoint(plan, at("odd"));
  convert("odd", "json", "odd.json");
  convert("odd", "mindspore", "odd.ckpt");
  EXPECT_EQ(read("odd.json").ops[2].name, name);
  for (const char* file : {"odd", "odd.json", "odd.ckpt"}) {
    for (const Words& words :
         {Words{"show", file}, Words{"show", file, "--json"}, Words{"show", file, "--tensor", "q"},
          Words{"show", file, "--tensor", name}, Words{"explain", file},
          Words{"explain", file, name}, Words{"explain", file, name + "x"},
          Words{"diff", "plain", file}}) {
      const Outcome outcome = call(Words{"strategy"} + words);
      EXPECT_THAT(outcome.status, ::testing::AnyOf(0, 1, 2));
      EXPECT_EQ((outcome.out + outcome.err).find_first_of("\x1b\x9b"), std::string::npos)
          << ::testing::PrintToString(words);
    }
  }
}

TEST_F(StrategyCommand, ABadCallChangesNothing) {
  saveStrategyCheckpoint(chain(), at("chain"));
  create_symlink(at("chain"), at("link"));
  write("cut", readFile(at("chain")).substr(0, 40));
  write("out", "kept");
  for (const auto& [words, message] : std::vector<std::pair<Words, std::string>>{
           {{}, "show, diff, explain, report and export"},
           {{"shwo", "chain"}, "unknown command shwo"},
           {{"show"}, "FILE"},
           {{"show", "absent"}, "absent"},
           {{"show", "chain", "--jsno"}, "unknown option --jsno"},
           {{"show", "chain", "more"}, "unexpected argument more"},
           {{"show", "chain", "--tensor"}, "--tensor needs a value"},
           {{"show", "chain", "--tensor", "w", "--json"}, "--json"},
           {{"diff", "chain"}, "OTHER"},
           {{"diff", "chain", "cut"}, "cut"},
           {{"report", "chain"}, "--output"},
           {{"report", "chain", "-o", "./chain"}, "the file to read"},
           {{"export", "chain", "--format", "json", "-o", "link"}, "the file to read"},
           {{"export", "chain", "--format", "xml", "-o", "out"}, "partita, json, mindspore"},
           {{"export", "cut", "--format", "json", "-o", "out"}, "cut off"},
           {{"export", "chain", "--format", "json", "-o", "no/out"}, "no/out"}}) {
    expectRefusal(Words{"strategy"} + words, {message});
  }
  EXPECT_THAT(print({"export", "--help"}), HasSubstr("--format"));
}

}  // namespace
}  // namespace partita::testing
