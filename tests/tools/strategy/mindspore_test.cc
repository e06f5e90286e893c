#include "strategy/formats/placement.h"
#include "tests/strategy/refusals.h"
#include "tests/tools/strategy/support.h"

namespace partita::testing {
namespace {

using MindSpore = StrategyTest;
using ::testing::ElementsAre;

StrategyFile decode(const std::string& bytes) { return decodeStrategyFile(bytes, "m.ckpt"); }

auto decoding(const std::string& bytes) {
  return [bytes] { decode(bytes); };
}

std::string encode(const StrategyFile& file, StrategyFormat format) {
  std::vector<std::string> notes;
  return encodeStrategyFile(file, format, notes);
}

// Which slice of the dimension each rank holds.
Shape slicesByRank(const Plan& plan, const std::string& name, size_t dim) {
  Shape slices;
  for (int64_t rank = 0; rank < plan.devices(); ++rank) {
    slices.push_back(plan.mesh.index(rank, parameterOf(plan, name).layout.dims.at(dim)));
  }
  return slices;
}

TEST_F(MindSpore, ATensorMapCountsAxesFromTheRight) {
  const Plan plan =
      decode(wire::start() + wire::op("MatMul_w", {{2, 1}, {4, 1}}) +
             wire::layout("w", {2, 4}, {{0, -1}}) + wire::layout("x", {2, 4}, {{-1, 1}}) +
             wire::layout("y", {2, 2, 2}, {{0, 2}, {-1}}))
          .plan;
  EXPECT_EQ(plan.devices(), 8);
  EXPECT_THAT(parameterOf(plan, "w").slices, ElementsAre(4, 1));
  EXPECT_THAT(slicesByRank(plan, "w", 0), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
  EXPECT_THAT(slicesByRank(plan, "x", 1), ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  EXPECT_THAT(slicesByRank(plan, "y", 0), ElementsAre(0, 2, 0, 2, 1, 3, 1, 3));
}

TEST_F(MindSpore, MatricesThatShareNoMeshKeepTheirCounts) {
  const Plan plan =
      decode(wire::start() + wire::layout("a", {2, 3}, {{0}}) + wire::layout("b", {3, 2}, {{1}}))
          .plan;
  EXPECT_THAT(slicesByRank(plan, "a", 0), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(parameterOf(plan, "b").slices, ElementsAre(3));
  EXPECT_FALSE(hasAxes(parameterOf(plan, "b")));
}

TEST_F(MindSpore, ItsTwoFormsConvertWithoutLoss) {
  const std::string bytes = wire::start() + wire::op("MatMul_w", {{2, 1}, {4, 1}}, 1) +
                            wire::layout("1-w", {2, 4}, {{0, -1}}, wire::newFields(4, -1));
  const std::string json = encode(decode(bytes), StrategyFormat::MindSporeJson);
  EXPECT_EQ(Json::parse(json), Json::parse(R"({"current_stage": 1,
    "parallel_strategy_item": {"MatMul_w": {"stage": 1, "parallel_strategy": [[2,1],[4,1]]}},
    "parallel_layout_item": {"1-w": {"dev_matrix": [2,4], "tensor_map": [0,-1], "tensor_shape": [],
      "field": 0, "opt_weight_shard_step": 4, "opt_weight_shard_size": -1}}})"));
  EXPECT_EQ(encode(decode(json), StrategyFormat::MindSpore), bytes);
}

TEST_F(MindSpore, AnExportHasTheFieldTablesBytes) {
  Plan plan{.mesh = {{2, 2, 2}}};
  plan.ops = {{.name = "up", .kind = "dot", .parameters = {"w"}, .tuples = {{2, 1}, {4, 1}}},
              {.name = "relu", .kind = "relu", .tuples = {{2, 4}}},
              {.name = "again", .kind = "dot", .parameters = {"w"}, .tuples = {{8, 1}, {1, 1}}}};
  plan.parameters = {{"w", {64, 32}, {4, 1}, {64, 32}, {{{1, 2}, {}}}},
                     {"heads", {12}, {2}, {4, 3}, {{{0}, {}}}},
                     {"crossed", {8}, {4}, {8}, {{{2, 0}}}},
                     {"fused", {12}, {2}, {3, 4}, {{{}, {0}}}},
                     {"odd", {7}, {2}, {7}, {{{0}}}}};
  std::vector<std::string> notes;
  EXPECT_EQ(encodeStrategyFile({.plan = plan}, StrategyFormat::MindSpore, notes),
            wire::start() + wire::op("MatMul_w", {{2, 1}, {4, 1}}) +
                wire::layout("w", {2, 4}, {{0, -1}}) + wire::layout("heads", {2, 4}, {{1}}) +
                wire::layout("crossed", {2, 2, 2}, {{0, 2}, {}}));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("no parameter: relu."), HasSubstr("parameter: again."),
                                 HasSubstr("interleaved: fused and odd.")));
}

TEST_F(MindSpore, NonsenseIsRefused) {
  const std::string op = wire::op("MatMul_w", {{2, 1}, {4, 1}});
  EXPECT_THAT(decoding(wire::start()), isRefusedWith("m.ckpt", "no strategy"));
  EXPECT_THAT(decoding(wire::start() + op.substr(0, op.size() - 1)), isRefusedWith("cut off"));
  EXPECT_THAT(decoding(readFile(sixMatmul())), isRefusedWith("no strategy file"));
  EXPECT_THAT(decoding(wire::start() + wire::op("w", {{0, 1}})), isRefusedWith("w has", "[0, 1]"));
  EXPECT_THAT(decoding(wire::start() + wire::layout("w", {2}, {{1}})), isRefusedWith("axis 1"));
  EXPECT_THAT(decoding(wire::start() + wire::layout("w", {2}, {{0, 0}})), isRefusedWith("twice"));
  EXPECT_THAT(decoding(wire::start() + wire::layout("w", {1 << 20, 1 << 20}, {{0}})),
              isRefusedWith("w has"));
  EXPECT_THAT(decoding(R"({"current_stage": 1, "parallel_strategy_itme": {}})"),
              isRefusedWith("parallel_strategy_itme", "parallel_strategy_item"));
}

TEST_F(MindSpore, ADamagedCheckpointIsNeverTakenForOne) {
  save("small", {sixMatmul(), "--devices", "2", "--cluster", "cpu"});
  const std::string whole = readFile(at("small"));
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(decoding(whole.substr(0, size)), isRefusedWith("m.ckpt")) << size;
  }
  std::string changed = whole;
  for (size_t at = 0; at < whole.size(); changed[at] = whole[at], ++at) {
    for (int flip = 1; flip < 256; ++flip) {
      changed[at] = static_cast<char>(whole[at] ^ flip);
      ASSERT_THROW(decode(changed), Error) << "byte " << at << " xor " << flip;
    }
  }
}

TEST_F(MindSpore, BothKeyingsLoadByParameter) {
  for (const std::string type : {"", "MatMul_"}) {
    write("m", wire::start() + wire::op(type + "weight3", {{2, 2}, {2, 2}}) +
                   wire::op(type + "weight2", {{1, 8}, {8, 1}}) +
                   wire::op("Receive_weight1", {{1, 8}, {8, 1}}) +
                   wire::layout("weight3", {2, 2, 2}, {{1, 0}}, /*rest=*/""));
    const auto [plan, notes] = load("m", {sixMatmul(), "--mode", "semi-auto"});
    EXPECT_EQ(plan.devices(), 8);
    EXPECT_THAT(strategiesOf(plan), IsSupersetOf(Strategies{{"matmul1", "((8,1),(1,1))"},
                                                            {"matmul2", "((1,8),(8,1))"},
                                                            {"matmul3", "((2,2),(2,2))"}}));
    EXPECT_THAT(notes, HasSubstr("no such op: Receive_weight1."));
  }
}

TEST_F(MindSpore, AKeyIsNoOpsName) {
  write("m", wire::start() + wire::op("matmul3", {{2, 2}, {2, 2}}));
  expectRefusal({"plan", sixMatmul(), "--devices", "8", "--load-strategy", "m"}, {"none of its 1"});
}

TEST_F(MindSpore, WithoutLayoutsTheUserGivesTheDevices) {
  write("m", wire::start() + wire::op("weight3", {{2, 2}, {2, 2}}));
  convert("m", "partita", "converted");
  for (const char* file : {"m", "converted"}) {
    const Words words = {"plan", sixMatmul(), "--load-strategy", file};
    expectRefusal(words, {file, "--devices"});
    expectRefusal(words + Words{"--devices", "4"}, {"8 slices", "--adapt-strategy"});
    EXPECT_EQ(strategiesOf(load(file, {sixMatmul(), "--devices", "16"}).plan)["matmul3"],
              "((2,2),(2,2))");
    EXPECT_EQ(strategiesOf(
                  load(file, {sixMatmul(), "--devices", "4", "--adapt-strategy"}).plan)["matmul3"],
              "((1,2),(2,2))");
  }
}

TEST_F(MindSpore, FlattenedRowsAreTheBatch) {
  write("m",
        wire::start() + wire::op("MatMul_model.layers.1.mlp.up_proj.weight", {{2, 1}, {4, 1}}));
  const Plan plan = load("m", llama() + Words{"--devices", "8"}).plan;
  EXPECT_EQ(strategiesOf(plan)["model.layers.1.mlp.up_proj"], "((2,1,1),(4,1))");
}

TEST_F(MindSpore, APlanSurvivesBothForms) {
  const Plan saved = save("saved", llama() + Words{"--devices", "4", "--tensor-parallel", "2"});
  for (const char* file : {"m.ckpt", "m.json"}) {
    EXPECT_THAT(convert("saved", "mindspore", file), HasSubstr("read no parameter"));
    EXPECT_EQ(readFile(at(file))[0], file == std::string("m.json") ? '{' : '\x08');
    succeed({"strategy", "diff", "saved", file});
    const Plan loaded = load(file, llama()).plan;
    for (const PlannedOp& op : saved.ops) {
      if (!op.parameters.empty()) EXPECT_EQ(opOf(loaded, op.name).tuples, op.tuples) << op.name;
    }
  }
}

TEST_F(MindSpore, ShowSortsAndFoldsLayersAndKeepsStages) {
  std::string bytes = wire::start();
  for (int layer = 11; layer >= 0; --layer) {
    const std::string name = concat("blocks.", layer, ".dense1.weight");
    bytes += wire::op("MatMul_" + name, {{2, 1}, {4, 1}}, layer / 6) +
             wire::layout(concat(layer / 6, "-", name), {2, 4}, {{0, -1}});
  }
  write("m", bytes);
  EXPECT_THAT(succeed({"strategy", "show", "m"}).out,
              AllOf(HasSubstr("8 devices in each of 2 pipeline stages"),
                    ContainsRegex("0-5 .*\n +6-11 +\\(\\(2,1\\),\\(4,1\\)\\) +stage 1")));
  const Json shown = Json::parse(succeed({"strategy", "show", "m", "--json"}).out);
  EXPECT_EQ(shown["format"], "mindspore");
  EXPECT_EQ(shown["devices"], 16);
  EXPECT_EQ(shown["ops"][10]["name"], "MatMul_blocks.10.dense1.weight");
  EXPECT_EQ(shown["parameters"][2],
            Json::parse(R"({"name": "blocks.2.dense1.weight", "slices": [4,1], "stages": [0]})"));
}

}  // namespace
}  // namespace partita::testing
