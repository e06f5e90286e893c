// What a release wrote opens whole, and its runs go on as they would have under it.
// write_files.py says how the files were made.

#include <google/protobuf/util/message_differencer.h>

#include "strategy/checkpoint.pb.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/formats/cluster_file.h"
#include "tests/tools/strategy/support.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;

std::string stored(const std::string& name) {
  return inSource("tests/end_to_end/releases/841075b/" + name);
}

Json storedJson(const std::string& name) {
  return Json::parse(readFile(stored(name)), nullptr, true, /*ignore_comments=*/true);
}

// Later releases may add keys, and nothing else.
void expectKept(const Json& old, const Json& now) {
  for (const Json& change : Json::diff(old, now)) {
    const Json::json_pointer path(change["path"].get<std::string>());
    EXPECT_TRUE(change["op"] == "add" && old.at(path.parent_pointer()).is_object()) << change;
  }
}

TEST(StoredCluster, KeepsEveryFigure) {
  expectKept(storedJson("cluster.json"),
             Json::parse(toClusterFile(readClusterFile(stored("cluster.json")))));
}

struct StoredPlan {
  std::string name, model;
  uint32_t version;
};

class StoredStrategy : public StrategyTest, public ::testing::WithParamInterface<StoredPlan> {
 protected:
  static std::string binary() { return stored(GetParam().name + ".strategy"); }
  static std::string jsonForm() { return stored(GetParam().name + ".json"); }

  Json exported(const std::string& file) const {
    convert(file, "json", "exported.json");
    return Json::parse(readFile(at("exported.json")));
  }
};

TEST_P(StoredStrategy, KeepsEveryFieldWhenReadAndWritten) {
  const std::string bytes = readFile(binary());
  checkpoint::StrategyFile old, now;
  ASSERT_TRUE(old.ParseFromString(bytes));
  ASSERT_TRUE(
      now.ParseFromString(encodeStrategyCheckpoint(decodeStrategyCheckpoint(bytes, binary()))));
  EXPECT_EQ(old.format_version(), GetParam().version);
  std::string differences;
  google::protobuf::util::MessageDifferencer differencer;
  differencer.set_scope(google::protobuf::util::MessageDifferencer::PARTIAL);
  differencer.ReportDifferencesToString(&differences);
  EXPECT_TRUE(differencer.Compare(old.plan(), now.plan())) << differences;
}

TEST_P(StoredStrategy, MeansWhatItMeantToTheRelease) {
  expectKept(storedJson(GetParam().name + ".shown.json"),
             Json::parse(succeed({"strategy", "show", binary(), "--json"}).out));
  Json old = storedJson(GetParam().name + ".json");
  expectKept(old, exported(jsonForm()));
  // The binary file keeps its cluster's figures, which are spelled out once its preset has others.
  const Json now = exported(binary());
  EXPECT_EQ(readStrategyFile(at("exported.json")).plan.cluster,
            readStrategyFile(binary()).plan.cluster);
  if (old["cluster"].is_string() && now["cluster"].is_object())
    old["cluster"] = {{"name", old["cluster"]}};
  expectKept(old, now);
}

TEST_P(StoredStrategy, GivesItsModelTheSameJobAndStrategies) {
  const Plan old = readStrategyFile(binary()).plan;
  for (const std::string& file : {binary(), jsonForm()}) {
    const auto [now, notes] = load(file, {stored(GetParam().model)});
    SCOPED_TRACE(file + "\n" + notes);
    EXPECT_EQ(now.mesh, old.mesh);
    EXPECT_EQ(now.pipeline, old.pipeline);
    EXPECT_EQ(now.dtype, old.dtype);
    EXPECT_EQ(now.training, old.training);
    EXPECT_EQ(now.generation, old.generation);
    for (const PlannedOp& op : old.ops) {
      EXPECT_EQ(opOf(now, op.name).tuples, op.tuples) << op.name;
      EXPECT_EQ(opOf(now, op.name).axes, op.axes) << op.name;
      EXPECT_EQ(opOf(now, op.name).chunk, op.chunk) << op.name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Of841075b, StoredStrategy,
                         ::testing::Values(StoredPlan{"inference", "module.onnx", 1},
                                           StoredPlan{"module", "module.onnx", 1},
                                           StoredPlan{"half", "llama", 1},
                                           StoredPlan{"llama", "llama", 2},
                                           StoredPlan{"generation", "llama", 2}),
                         [](const auto& each) { return each.param.name; });

using ReleasedPins = StrategyTest;

TEST_F(ReleasedPins, ReachTheOpsInsideAttentionThatHasDropout) {
  const Words job = {stored("llama"), "--train",     "--loss=causal-lm", "--dim=batch=4",
                     "--dim=seq=6",   "--devices=2", "--dropout=0.1"};
  const std::string module = "model.layers.1.self_attn";
  EXPECT_EQ(opOf(save("fused", job), module).kind, "attention");
  EXPECT_EQ(opOf(load("fused", {stored("llama")}).plan, module).kind, "attention");
  const std::pair<std::string, std::string> pins[] = {{"/dot", "((1,2,1,1),(1,1,1,1))"},
                                                      {"/dot_1", "((1,2,1,1),(1,1,2,1))"},
                                                      {"/softmax", "((1,1,2,1),)"},
                                                      {"/dropout", "((1,2,1,1),)"}};
  for (const auto& [op, tuples] : pins) {
    for (const std::string& name : {module + op, "*_attn" + op}) {
      const Plan pinned = save("pinned", job + Words{"--shard", name + "=" + tuples});
      EXPECT_EQ(toString(opOf(pinned, module + op).tuples), tuples) << name;
    }
  }
}

TEST_F(ReleasedPins, OfTheFusedOpOverrideAStoredPlan) {
  const std::string module = "model.layers.0.self_attn";
  const Words model = {stored("llama")};
  EXPECT_THAT(load(stored("llama.strategy"), model).notes, HasSubstr("is not fused"));
  const Words pin = {"--shard", module + "=((1,1,1,1),(1,1,1,1),(1,1,1,1),(1,1))"};
  EXPECT_EQ(opOf(load(stored("llama.strategy"), model + pin).plan, module).kind, "attention");
}

TEST_F(ReleasedPins, ReachTheSoftmaxAfterWhichAnExportedAttentionIsNamed) {
  const Words job = {inSource("tests/compiler/import/onnx/exports/attention_dropout.traced.onnx"),
                     "--train", "--loss=mse", "--devices=2"};
  const Plan fused = save("fused", job);
  const auto attention = std::ranges::find(fused.ops, "attention", &PlannedOp::kind);
  ASSERT_NE(attention, fused.ops.end());
  const std::string name = attention->name, tuples = "((1,1,2,1),)";
  const Plan pinned = save("pinned", job + Words{"--shard", name + "=" + tuples});
  EXPECT_EQ(opOf(pinned, name).kind, "softmax");
  EXPECT_EQ(toString(opOf(pinned, name).tuples), tuples);
  EXPECT_EQ(strategiesOf(load("pinned", {job[0]}).plan), strategiesOf(pinned));
}

std::vector<Json> linesOf(const fs::path& log) {
  std::istringstream text(readFile(log));
  std::vector<Json> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line));
  return lines;
}

struct StoredJob {
  std::string name;
  Words model, training;
};

class StoredRun : public CommandTest, public ::testing::WithParamInterface<StoredJob> {
 protected:
  static std::string own(const std::string& suffix) { return stored(GetParam().name + suffix); }

  // Only the data's new place and the last step are given. The checkpoint has all else.
  void expectUnbrokenRunWith(const Words& layout) const {
    constexpr size_t kSavedSteps = 3;
    fs::copy(own(".checkpoint"), at("saved"), fs::copy_options::recursive);
    succeed(Words{"compile", "-o", "out"} + GetParam().model + layout);
    const std::vector<Json> unbroken = linesOf(own(".unbroken.jsonl"));
    succeed({"train", "out", "--resume", "saved", "--save", "saved", "--log", "log", "--data",
             own(".safetensors"), "--steps", std::to_string(unbroken.size())});
    const std::vector<Json> resumed = linesOf(at("log"));
    ASSERT_EQ(kSavedSteps + resumed.size(), unbroken.size());
    for (size_t line = 0; line < resumed.size(); ++line) {
      for (const char* key : {"step", "lr", "loss", "grad_norm"}) {
        const double expected = unbroken[kSavedSteps + line].at(key);
        EXPECT_NEAR(resumed[line].at(key), expected, 2e-5 * expected) << key << resumed[line];
      }
    }
  }
};

TEST_P(StoredRun, HasAllItsStateAndEveryByteOfItsTensors) {
  const Json shown = Json::parse(succeed({"checkpoint", "show", own(".checkpoint"), "--json"}).out);
  const Json index = storedJson(GetParam().name + ".checkpoint/checkpoint.json");
  expectKept(index["state"], shown["state"]);
  succeed({"checkpoint", "convert", own(".checkpoint"), "--to", own(".strategy"), "-o", "same"});
  ASSERT_EQ(index["shards"].size(), 2);
  for (const Json& shard : index["shards"]) {
    const std::string file = "/shards-1/" + shard["file"].get<std::string>();
    EXPECT_TRUE(readFile(at("same" + file)) == readFile(own(".checkpoint") + file)) << file;
  }
}

TEST_P(StoredRun, ResumesUnderItsOwnStrategy) {
  expectUnbrokenRunWith({"--load-strategy", own(".strategy")});
}

TEST_P(StoredRun, ResumesOnAnotherNumberOfRanks) {
  expectUnbrokenRunWith(GetParam().training +
                        Words{"--target=cpu", "--devices=3", "--mode=data-parallel", "--zero=3"});
}

INSTANTIATE_TEST_SUITE_P(
    Of841075b, StoredRun,
    ::testing::Values(StoredJob{"module", {stored("module.onnx")}, {"--train", "--loss=mse"}},
                      StoredJob{"llama",
                                {stored("llama"), "--random-weights=2"},
                                {"--train", "--loss=causal-lm", "--dim=batch=4", "--dim=seq=6",
                                 "--dropout=0.1", "--freeze=model.norm.weight"}}),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace partita::testing
