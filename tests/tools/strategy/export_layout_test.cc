// A plan as Megatron-LM's flags and as torchtitan's settings.

#include <regex>

#include "strategy/formats/checkpoint.h"
#include "strategy/formats/foreign_layout.h"
#include "tests/tools/strategy/support.h"

namespace partita::testing {
namespace {

class ExportedLayouts : public StrategyTest {
 protected:
  // Of 8 layers with 4 heads, for 8 rows of 16 positions.
  static Words gpt2() {
    return Words{inCases("gpt2/hf"), "--train", "--loss", "causal-lm", "--dtype", "bf16"} +
           textDims();
  }
  static Words threeWays() {
    return gpt2() + Words{"--devices=16",         "--tensor-parallel=2",
                          "--context-parallel=2", "--context-attention=gather",
                          "--pipeline=2",         "--microbatches=2",
                          "--virtual-stages=1",   "--pipeline-schedule=1f1b",
                          "--segment=uniform",    "--zero=1",
                          "--recompute=full",     "--overlap-chunks=1"};
  }
  std::string flagsOf(const std::string& file) const {
    return std::regex_replace(readFile(at(file)), std::regex("\n"), " ");
  }
  static std::string megatron(const ForeignLayout& layout) {
    std::vector<std::string> notes;
    return toMegatronFlags(layout, notes);
  }
};

TEST_F(ExportedLayouts, KeepWhatFlagsPinnedFromEitherFormOfThePlan) {
  save("plan", threeWays());
  EXPECT_THAT(convert("plan", "megatron", "flags"),
              AllOf(HasSubstr("16 GPUs"), HasSubstr("1.00 times"), Not(HasSubstr("Lost"))));
  for (const char* flag :
       {"--tensor-model-parallel-size 2 ", "--context-parallel-size 2 --cp-comm-type all_gather ",
        "--pipeline-model-parallel-size 2 --num-layers 8 --seq-length 16 --micro-batch-size 2 ",
        "--global-batch-size 8 ", "--use-distributed-optimizer ", "--recompute-granularity full ",
        "--bf16 "}) {
    EXPECT_THAT(flagsOf("flags"), HasSubstr(flag));
  }
  EXPECT_THAT(flagsOf("flags"), AllOf(Not(HasSubstr("tp-comm")), Not(HasSubstr("fsdp"))));
  convert("plan", "json", "plan.json");
  EXPECT_THAT(convert("plan.json", "megatron", "again"), HasSubstr("records no costs"));
  EXPECT_EQ(flagsOf("again"), flagsOf("flags"));

  convert("plan", "torchtitan", "job.toml");
  const Outcome parsed =
      Process(at(""),
              {"python3", "-c",
               "import json, tomllib; print(json.dumps(tomllib.load(open('job.toml', 'rb'))))"})
          .wait();
  EXPECT_EQ(Json::parse(parsed.out), Json::parse(R"({
      "training": {"local_batch_size": 4, "global_batch_size": 8, "seq_len": 16,
                   "mixed_precision_param": "bfloat16"},
      "parallelism": {
        "data_parallel_replicate_degree": 1, "data_parallel_shard_degree": 2,
        "fsdp_reshard_after_forward": "never", "tensor_parallel_degree": 2,
        "context_parallel_degree": 2, "context_parallel_rotate_method": "allgather",
        "pipeline_parallel_degree": 2, "pipeline_parallel_schedule": "1F1B",
        "pipeline_parallel_microbatch_size": 2,
        "module_fqns_per_model_part": [
          ["tok_embeddings", "layers.0", "layers.1", "layers.2", "layers.3"],
          ["layers.4", "layers.5", "layers.6", "layers.7", "norm", "output"]]},
      "activation_checkpoint": {"mode": "full"}})"));
}

TEST_F(ExportedLayouts, ASplitThatTheSystemLacksMovesAndIsCostedWithTheModel) {
  // The model has 2 key heads.
  const Words job =
      llama() + Words{"--train",  "--loss=causal-lm", "--devices=4",         "--pipeline=1",
                      "--zero=0", "--recompute=none", "--context-parallel=1"};
  save("plan", job + Words{"--tensor-parallel=4", "--microbatches=1"});
  EXPECT_THAT(
      convert("plan", "megatron", "flags"),
      AllOf(HasSubstr("now data 2 x tensor 2 x context 1"), HasSubstr("cannot be predicted")));
  EXPECT_THAT(flagsOf("flags"), HasSubstr("--tensor-model-parallel-size 2 "));

  const Words costing = {"strategy", "export", "plan",   "--format=megatron",
                         "-o",       "flags",  "--model"};
  const Plan nearest = save("near", job + Words{"--tensor-parallel=2", "--microbatches=1"});
  EXPECT_THAT(succeed(costing + Words{inCases("llama/hf")}).err,
              HasSubstr("predicted to take " + formatSeconds(nearest.stepSeconds)));
  expectRefusal(costing + Words{inCases("gpt2/hf")}, {"other parameters"});
}

TEST_F(ExportedLayouts, ExpertsKeepTheirSplitInEitherFormIfItIsEven) {
  std::filesystem::create_directory(at("model"));
  writeFileAtomically(at("model/config.json"), R"({
      "model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_hidden_layers": 2,
      "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 100,
      "num_key_value_heads": 2, "num_local_experts": 6, "num_experts_per_tok": 2})");
  const Words job = Words{"model",
                          "--train",
                          "--loss=causal-lm",
                          "--router-loss=0.5",
                          "--devices=4",
                          "--tensor-parallel=1"} +
                    textDims();
  save("plan", job + Words{"--expert-parallel=2"});
  convert("plan", "json", "plan.json");
  EXPECT_THAT(readFile(at("plan.json")),
              AllOf(HasSubstr("\"version\": 3"), HasSubstr("\"router_loss\": 0.5")));
  const Json loaded =
      Json::parse(succeed({"plan", "model", "--load-strategy=plan.json", "--json"}).out);
  EXPECT_EQ(loaded["layout"], Json::parse(R"(
      {"data": 4, "tensor": 1, "context": 1, "pipeline": 1, "expert": 2})"));
  EXPECT_EQ(loaded["assumed_expert_load"], 1.2);
  EXPECT_EQ(loaded["training"]["router_loss"], 0.5);
  EXPECT_THAT(succeed({"strategy", "show", "plan"}).out,
              AllOf(HasSubstr("experts split 2 ways"), HasSubstr("1.2 times an even load")));
  for (const char* file : {"plan", "plan.json"}) {
    convert(file, "megatron", "flags");
    EXPECT_THAT(flagsOf("flags"),
                HasSubstr("--expert-model-parallel-size 2 --expert-tensor-parallel-size 1 "));
  }
  convert("plan", "torchtitan", "job.toml");
  EXPECT_THAT(readFile(at("job.toml")), HasSubstr("expert_parallel_degree = 2\n"));

  save("uneven", job + Words{"--expert-parallel=4"});
  EXPECT_THAT(convert("uneven", "megatron", "flags"), HasSubstr("cannot split the experts 4 ways"));
}

TEST_F(ExportedLayouts, AScheduleThatIsLostIsCostedFromTheChunks) {
  Plan plan = save("plan", threeWays());
  plan.pipeline.schedule = ScheduleKind::ZeroBubble;
  plan.chunks.assign(2, {.forwardSeconds = 1, .backwardSeconds = 1, .weightSeconds = 1});
  plan.bubbleSeconds = 1;
  plan.stepSeconds = 7;
  saveStrategyCheckpoint(plan, at("plan"));
  // 1F1B takes (M + P - 1) times a microbatch's 3 s.
  EXPECT_THAT(convert("plan", "megatron", "flags"),
              AllOf(HasSubstr("no zero-bubble"), HasSubstr("9.00 s a step, 1.29 times")));
  convert("plan", "torchtitan", "job.toml");
  EXPECT_THAT(readFile(at("job.toml")), HasSubstr("# Lost: torchtitan has no zero-bubble"));
}

TEST_F(ExportedLayouts, MicrobatchesFollowEachSystemsRule) {
  const Plan plan = save("plan", gpt2() + Words{"--devices=4", "--pipeline=4", "--virtual-stages=2",
                                                "--microbatches=2", "--pipeline-schedule=1f1b"});
  const NearestLayout nearest = nearestLayout(plan, ForeignSystem::Megatron);
  EXPECT_EQ(nearest.layout.pipeline, (Pipeline{4, 2, 4}));
  EXPECT_THAT(nearest.losses, ::testing::Contains(HasSubstr("2 microbatches are now 4")));
  EXPECT_EQ(nearestLayout(plan, ForeignSystem::Torchtitan).layout.pipeline, (Pipeline{4, 2, 2}));
}

TEST_F(ExportedLayouts, CutsTakeThePlainestFlagsThatSayThem) {
  EXPECT_THAT(megatron({.pipeline = {2, 2, 2}, .layers = {2, 2, 2, 2}, .batch = 2}),
              HasSubstr("--num-virtual-stages-per-pipeline-rank 2\n"));
  EXPECT_THAT(megatron({.pipeline = {4}, .layers = {2, 3, 3, 1}}),
              HasSubstr("first-pipeline-num-layers 2\n--decoder-last-pipeline-num-layers 1\n"));
  EXPECT_THAT(megatron({.pipeline = {4}, .layers = {2, 3, 1, 0}}),
              HasSubstr("--pipeline-model-parallel-layout Ett|ttt|t|L\n"));
}

TEST_F(ExportedLayouts, WhatHasNoneIsRefused) {
  const auto refuse = [&](const std::string& file, const Words& parts) {
    expectRefusal({"strategy", "export", file, "--format", "megatron", "-o", "flags"}, parts);
  };
  save("inference", llama());
  refuse("inference", {"inference", "--train"});
  save("plain", {sixMatmul(), "--train", "--loss", "mse"});
  refuse("plain", {"transformer"});
  convert("plain", "mindspore", "theirs");
  refuse("theirs", {"MindSpore", "--load-strategy"});
  save("odd", gpt2() + Words{"--devices=7", "--tensor-parallel=7"});
  refuse("odd", {"evenly", "7 devices"});
  save("plan", gpt2());
  expectRefusal({"strategy", "export", "plan", "--format", "torchtitan", "-o", "plan"},
                {"the file to read"});
}

TEST_F(ExportedLayouts, EveryViewSaysTheScheduleAndTheWayOfAttention) {
  const Words job = gpt2() + Words{"--devices=4", "--context-parallel=2", "--pipeline=2",
                                   "--tensor-parallel=1", "--microbatches=4"};
  for (const auto& [way, schedule] : {std::pair<std::string, std::string>("gather", "1f1b"),
                                      {"heads", "1f1b"},
                                      {"ring", "zero-bubble"}}) {
    save(way, job + Words{"--context-attention", way, "--pipeline-schedule", schedule});
    EXPECT_THAT(succeed({"strategy", "show", way}).out,
                HasSubstr("--pipeline-schedule " + schedule + " --context-attention " + way));
    const Json json = Json::parse(succeed({"strategy", "show", way, "--json"}).out);
    EXPECT_EQ(json["pipeline"]["schedule"], schedule);
    EXPECT_EQ(json["context_attention"], way);
    EXPECT_EQ(json["layout"]["context"], 2);
  }
  EXPECT_THAT(call({"strategy", "diff", "gather", "ring"}).out,
              AllOf(ContainsRegex("--pipeline-schedule +1f1b +zero-bubble"),
                    ContainsRegex("--context-attention +gather +ring")));
}

}  // namespace
}  // namespace partita::testing
