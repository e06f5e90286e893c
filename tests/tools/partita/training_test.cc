// Models are compiled for training, and the programs follow PyTorch.

#include <nlohmann/json.hpp>

#include "base/tensors/tensor_file.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

Words causalLm() { return {"--train", "--loss", "causal-lm"}; }
Words mse() { return {"--train", "--loss", "mse"}; }
Words dataParallel(const char* devices) {
  return {"--devices", devices, "--mode", "data-parallel"};
}

class Training : public CommandTest {
 protected:
  void compile(const std::string& model, const Words& options) const {
    succeed(Words{"compile", model, "-o", "out", "--target", "cpu"} + options);
  }
  Json plan(const std::string& model, const Words& options) const {
    return Json::parse(succeed(Words{"plan", model, "--target", "cpu", "--json"} + options).out);
  }
  // The lines of the log.
  std::vector<Json> train(const std::string& name, const Words& options) const {
    std::filesystem::remove(at("log.jsonl"));
    succeed(Words{"train", "out", "--data", inCases(name + "/train.safetensors"), "--steps", "4",
                  "--log", "log.jsonl"} +
            options);
    std::vector<Json> lines;
    std::ifstream log(at("log.jsonl"));
    for (std::string line; std::getline(log, line);) lines.push_back(Json::parse(line));
    return lines;
  }
  std::map<std::string, std::vector<std::byte>> weightsIn(
      const std::filesystem::path& folder) const {
    std::map<std::string, std::vector<std::byte>> weights;
    for (HostTensor& tensor : readTensors(at(folder) / "model.safetensors")) {
      weights[tensor.name] = std::move(tensor.bytes);
    }
    return weights;
  }
  std::map<std::string, std::vector<std::byte>> exported(const std::string& checkpoint) const {
    succeed({"checkpoint", "export", checkpoint, "-o", checkpoint + "-model"});
    return weightsIn(checkpoint + "-model");
  }
};

struct Trial {
  std::string title, name, model, optimizer;
  Words options;
  double tolerance = 1e-4;
};

std::vector<Trial> trials() {
  const Words text = textDims();
  return {{"SixMatmulDrawn",
           "six_matmul",
           "model.onnx",
           "sgd",
           {"--devices", "2", "--random-strategy", "3"}},
          {"ConvolutionsDrawnInMicrobatches", "convolutions", "model.onnx", "adamw",
           Words{"--dim=batch=4", "--devices=3", "--random-strategy=1", "--microbatches=2"}},
          {"BertDrawn", "bert", "model.onnx", "sgd",
           text + Words{"--devices", "3", "--random-strategy", "1"}},
          {"RobertaInMicrobatches", "roberta_classifier", "hf", "adamw",
           text + dataParallel("2") + Words{"--microbatches", "2", "--zero", "2"}},
          {"Gpt2Zero3Recomputed", "gpt2", "hf", "sgd",
           text + dataParallel("4") + Words{"--zero", "3", "--recompute", "full"}},
          {"LlamaTensorParallelInBf16", "llama", "hf", "adamw",
           text + Words{"--devices", "2", "--tensor-parallel", "2", "--dtype", "bf16"}, 0.05}};
}

class TrainingCase : public Training, public ::testing::WithParamInterface<Trial> {};

TEST_P(TrainingCase, FollowsPyTorch) {
  const Trial& trial = GetParam();
  const Json facts = Json::parse(readFile(inCases(trial.name + "/case.json"))).at("train");
  const Json& run = facts.at("runs").at(trial.optimizer);
  compile(inCases(trial.name + "/" + trial.model),
          Words{"--train", "--optimizer", trial.optimizer} + facts.at("flags").get<Words>() +
              trial.options);
  const std::vector<Json> log = train(trial.name, run.at("flags").get<Words>());
  ASSERT_EQ(log.size(), run.at("loss").size());
  for (size_t step = 0; step < log.size(); ++step) {
    for (const char* key : {"loss", "grad_norm"}) {
      const double want = run.at(key).at(step);
      EXPECT_NEAR(log[step].at(key).get<double>(), want, trial.tolerance * want)
          << key << " at " << step;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(OnCpu, TrainingCase, ::testing::ValuesIn(trials()),
                         [](const auto& each) { return each.param.title; });

TEST_F(Training, ASeedFixesEveryBitAndFrozenWeightsStay) {
  const std::string model = inCases("gpt2/hf");
  compile(model, textDims() + causalLm() + dataParallel("2") +
                     Words{"--dropout", "0.2", "--freeze", "*.h.0.*"});
  train("gpt2", {"--seed", "1", "--save", "first"});
  train("gpt2", {"--seed", "1", "--save", "again"});
  train("gpt2", {"--seed", "2", "--save", "other"});
  const auto first = exported("first");
  EXPECT_TRUE(first == exported("again"));
  EXPECT_FALSE(first == exported("other"));
  for (const auto& [name, before] : weightsIn(model)) {
    EXPECT_EQ(first.at(name) == before, name.find(".h.0.") != std::string::npos) << name;
  }
  EXPECT_EQ(readFile(at("first-model/config.json")), readFile(model + "/config.json"));
}

TEST_F(Training, FrozenWeightsHaveNoOptimizerState) {
  const auto stateOf = [&](const Words& options) {
    return plan(sixMatmul(), mse() + options).at("memory").at("optimizer_state").get<int64_t>();
  };
  // Two moments of a 64 x 64 weight.
  EXPECT_EQ(stateOf({}) - stateOf({"--freeze", "weight2"}), 2 * 64 * 64 * 4);
}

// So few tokens that parameters, gradients and moments are nearly all the memory.
TEST_F(Training, Zero3TakesAQuarterOfTheMemoryAsPlanned) {
  write("llama/config.json", R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 256,
      "intermediate_size": 1024, "num_hidden_layers": 8, "num_attention_heads": 4})");
  const Words job =
      causalLm() + Words{"--dim", "batch=4", "--dim", "seq=4", "--random-weights", "1"};
  const Words split = job + dataParallel("4") + Words{"--zero", "3"};
  const double planned = plan("llama", split).at("peak_bytes");
  compile("llama", split);
  const Json report = Json::parse(succeed({"train", "out", "--benchmark", "1"}).out);
  const double measured = report.at("peak_bytes");
  EXPECT_NEAR(planned, measured, 0.05 * measured);
  double elements = 0;
  const Json whole = plan("llama", job);
  for (const Json& parameter : whole.at("parameters")) {
    elements += static_cast<double>(elementCount(parameter.at("shape").get<Shape>()));
  }
  // One device has a weight, a gradient and two moments in f32.
  EXPECT_LE(measured, 0.3 * 16 * elements);
}

TEST_F(Training, ThePlanCountsCollectivesInEveryTurnOfTheLoop) {
  const std::string model = inCases("keras_einsum_mlp/model.onnx");
  const Words batch = {"--dim", "batch=8"};
  const auto scatteredBytes = [&](const char* zero) {
    const Json planned = plan(
        model, batch + mse() + dataParallel("2") + Words{"--microbatches", "4", "--zero", zero});
    EXPECT_EQ(planned.at("pipeline").at("microbatches"), 4);
    int64_t bytes = 0;
    for (const Json& each : planned.at("collectives")) {
      if (each.at("kind") != "reduce-scatter") continue;
      bytes += each.at("bytes").get<int64_t>() * each.at("count").get<int64_t>();
    }
    return bytes;
  };
  int64_t weights = 0;
  const Json whole = plan(model, batch);
  for (const Json& parameter : whole.at("parameters"))
    weights += parameter.at("bytes").get<int64_t>();
  EXPECT_EQ(scatteredBytes("1"), weights);
  EXPECT_EQ(scatteredBytes("2"), 4 * weights);
}

TEST_F(Training, TheMemoryLimitHoldsForTheRealStep) {
  const std::string model = inCases("gpt2/hf");
  const Words job = textDims() + causalLm() + dataParallel("4");
  const Words pinned = job + Words{"--zero", "0", "--recompute", "none"};
  const int64_t roomy = plan(model, pinned).at("peak_bytes");
  const auto limit = [](int64_t bytes) { return Words{"--memory-limit", std::to_string(bytes)}; };
  EXPECT_EQ(plan(model, pinned + limit(roomy)).at("peak_bytes"), roomy);
  EXPECT_LT(plan(model, job + limit(roomy - 1)).at("peak_bytes"), roomy);
  expectRefusal(Words{"plan", model, "--target", "cpu"} + pinned + limit(roomy - 1),
                {"no plan fits", std::to_string(roomy), "optimizer state"});
}

TEST_F(Training, ALoadedStrategySuppliesTheJob) {
  const std::string model = inCases("gpt2/hf");
  const Words job = {"--optimizer", "sgd",  "--freeze",       "*.wpe.*",
                     "--dropout",   "0.25", "--microbatches", "2"};
  const Json saved =
      plan(model, textDims() + causalLm() + job + Words{"--devices", "2", "--save-strategy", "a"});
  const Json loaded = plan(model, {"--load-strategy", "a", "--save-strategy", "b"});
  EXPECT_TRUE(readFile(at("a")) == readFile(at("b")));
  for (const char* key : {"training", "pipeline", "peak_bytes", "collectives"}) {
    EXPECT_EQ(loaded.at(key), saved.at(key)) << key;
  }
  EXPECT_THAT(succeed({"plan", model, "--load-strategy", "a", "--optimizer", "adamw"}).out,
              AllOf(HasSubstr("--optimizer adamw --freeze '*.wpe.*' --dropout 0.25"),
                    HasSubstr("--microbatches 2"), HasSubstr("optimizer state")));
  EXPECT_FALSE(plan(model, {"--load-strategy", "a", "--no-train"}).contains("training"));
}

TEST_F(Training, RefusesAJobThatMakesNoSense) {
  const Words six = {"plan", sixMatmul()};
  for (const Words& given : std::vector<Words>{{"--loss", "mse"},
                                               {"--loss-output", "y"},
                                               {"--optimizer", "sgd"},
                                               {"--freeze", "*"},
                                               {"--dropout", "0.1"},
                                               {"--zero", "1"},
                                               {"--recompute", "full"}}) {
    expectRefusal(six + given, {given[0], "add --train"});
  }
  for (const Words& given : std::vector<Words>{{"--loss-output", "nothing"},
                                               {"--optimizer", "adam"},
                                               {"--freeze", "nothing.*"},
                                               {"--dropout", "1"},
                                               {"--dropout", "nan"},
                                               {"--dropout", "0.1"},
                                               {"--microbatches", "5"},
                                               {"--zero", "4"},
                                               {"--recompute", "some"},
                                               {"--no-train"}}) {
    expectRefusal(six + mse() + given, given);
  }
  expectRefusal(six + Words{"--train"}, {"--loss"});
  expectRefusal(six + causalLm(), {"causal-lm", "[batch, seq, vocabulary]"});
  expectRefusal(six + mse() + Words{"--freeze", "*"}, {"frozen"});
  expectRefusal({"train"}, {"compiled folder"});
  expectRefusal({"train", "absent", "--steps", "1"}, {"absent", "not a compiled folder"});
}

TEST_F(Training, WarnsOfACausalLossOnAttentionThatIsNotCausal) {
  const auto notesFor = [&](const std::string& model) {
    return succeed(Words{"plan", inCases(model)} + textDims() + causalLm()).err;
  };
  EXPECT_THAT(notesFor("bert/model.onnx"), HasSubstr("not known to be causal"));
  EXPECT_THAT(notesFor("gpt2/model.onnx"), Not(HasSubstr("causal")));
}

TEST_F(Training, VerifyComparesEveryGradient) {
  const Outcome outcome = succeed(
      Words{"verify", inCases("roberta_classifier/hf"), "--train", "--loss", "cross-entropy",
            "--dropout", "0.1", "--microbatches", "2", "--devices", "3", "--random-strategy", "2"} +
      textDims());
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("loss .* agrees"),
                                 ContainsRegex("agrees.*gradient/[a-z.0]*key.bias .* agrees")));
}

TEST_F(Training, VerifyNamesTheFirstGradientThatDiffers) {
  // Only the gradient of matmul4's input is a sum over the ranks.
  const Outcome outcome =
      call(Words{"verify", sixMatmul(), "--devices", "2", "--zero", "0", "--inputs",
                 inCases("six_matmul/train.safetensors"), "--shard", "matmul[12356]=((1,1),(1,1))",
                 "--shard", "matmul4=((1,1),(1,2))"} +
               mse(),
           {"LD_PRELOAD=" BROKEN_ALL_REDUCE});
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("gradient/weight4 [^\n]*agrees"),
                                 HasSubstr("that differs is gradient/weight3")));
}

}  // namespace
}  // namespace partita::testing
