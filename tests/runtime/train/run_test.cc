#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/runtime/train/tracing_folder.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Not;
using testing::Pointwise;

class Runs : public TracingFolder, public testing::WithParamInterface<Shape> {
 protected:
  Runs() {
    makeFolder(tokenModel(GetParam()));
    writeTensors(at("data"), {tokenRows(0, 10)});
  }
};
INSTANTIATE_TEST_SUITE_P(Meshes, Runs, testing::Values(Shape{1, 1}, Shape{2, 1}, Shape{2, 2, 1}));

class RunsOnOneRank : public TracingFolder {
 protected:
  RunsOnOneRank() {
    makeFolder(tokenModel({1, 1}));
    writeTensors(at("data"), {tokenRows(0, 10)});
  }
  Values seen(const std::string& setting) const {
    return allOf(read("trace"), "partita." + setting);
  }
};

TEST_F(RunsOnOneRank, TheStepGetsPyTorchsDefaultsOrWhatIsGiven) {
  const auto near = [](double value) { return ElementsAre(DoubleNear(value, value * 1e-7)); };
  train("--data data --steps 1");
  EXPECT_THAT(seen("learning_rate"), near(1e-3));
  EXPECT_THAT(seen("beta1"), near(0.9));
  EXPECT_THAT(seen("beta2"), near(0.999));
  EXPECT_THAT(seen("epsilon"), near(1e-8));
  EXPECT_THAT(seen("decay.w"), ElementsAre(0));
  EXPECT_THAT(seen("clip_norm"), ElementsAre(testing::IsNan()));  // JSON has no infinity.
  for (const std::string betas : {"0.5,0.25", "0.5 0.25"}) {
    train(
        "--data data --steps 1 --weight-decay 0.125 --no-decay *.bias --clip-norm=2 --epsilon 1 "
        "--deterministic --betas " +
        betas);
    EXPECT_THAT(seen("beta1"), near(0.5));
    EXPECT_THAT(seen("beta2"), near(0.25));
  }
  EXPECT_THAT(seen("epsilon"), near(1));
  EXPECT_THAT(seen("clip_norm"), near(2));
  EXPECT_THAT(seen("decay.w"), near(0.125));
  EXPECT_THAT(seen("decay.norm.bias"), ElementsAre(0));
}

// From transformers' get_scheduler(NAME, optimizer, 2, 6); its first is constant_with_warmup.
TEST_F(RunsOnOneRank, SchedulesAreThoseOfTransformers) {
  const std::map<std::string, Values> rates = {
      {"constant", {0, 0.5, 1, 1, 1, 1}},
      {"linear", {0, 0.5, 1, 0.75, 0.5, 0.25}},
      {"cosine", {0, 0.5, 1, 0.8535533905932737, 0.5, 0.14644660940672627}}};
  for (const auto& [name, wanted] : rates) {
    train("--data data --epochs 9 --steps 6 --lr 1 --warmup-steps 2 --log log --schedule " + name);
    EXPECT_THAT(seen("learning_rate"), Pointwise(DoubleNear(1e-7), wanted)) << name;
    EXPECT_THAT(allOf(read("log"), "lr"), Pointwise(DoubleNear(1e-7), wanted)) << name;
  }
}

TEST_F(RunsOnOneRank, EverySeedAndStepHasItsOwnRandomKey) {
  std::set<double> keys;
  for (const char* seed : {"0", "1", "0"}) {
    train(concat("--data data --steps 3 --seed ", seed));
    for (const double key : seen("random_key")) keys.insert(key);
  }
  EXPECT_EQ(keys.size(), 6);
}

TEST_P(Runs, LogsEachStepBeforeItsUpdateAndShowsProgress) {
  writeFileAtomically(at("log"), "old\n");
  const Outcome outcome = train("--data data --steps 5 --lr 0.5 --log log");
  EXPECT_EQ(readFile(at("log")),
            "{\"step\": 1, \"loss\": 2, \"grad_norm\": 1, \"lr\": 0.5}\n"
            "{\"step\": 2, \"loss\": 5, \"grad_norm\": 1, \"lr\": 0.5}\n"
            "{\"step\": 3, \"loss\": 5.5, \"grad_norm\": 1, \"lr\": 0.5}\n");
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, testing::ContainsRegex("\nstep 3/3  loss 5.5  [0-9.]+ tokens/s  0:00:00 "
                                                  "left\nnote: the data ended after step 3"));
}

TEST_P(Runs, EvaluationWeighsEveryLabelAlikeAndChangesNothing) {
  const std::vector<int64_t> labels = {0, -100, -100, -100, -100, -100, -100, -100, 4, 8};
  writeTensors(at("eval"), {tokenRows(0, 5), makeTensor("labels", DType::I64, {5, 2}, labels)});
  const Record alone = recordsIn(train("--eval-data eval --steps 0 --last-batch drop").out).at(0);
  EXPECT_THAT(alone.at("eval_loss"), ElementsAre(4));
  EXPECT_THAT(alone.at("eval_accuracy"), ElementsAre(DoubleNear(2.0 / 3, 1e-7)));
  EXPECT_THAT(alone.at("eval_count"), ElementsAre(3));

  const std::vector<Record> results =
      recordsIn(train("--data data --steps 3 --lr 0.5 --eval-data eval --eval-every 2").out);
  EXPECT_THAT(allOf(results, "step"), ElementsAre(2, 3));
  EXPECT_THAT(allOf(results, "eval_loss"), ElementsAre(4 - 3.5, 4 - 6.25));
  EXPECT_THAT(allOf(read("trace"), "trains"), ElementsAre(1, 1, 0, 0, 1, 0, 0));
  EXPECT_THAT(allOf(read("trace"), "partita.drops"), ElementsAre(1, 1, 0, 0, 1, 0, 0));
}

TEST_P(Runs, AResumedRunOnAnotherLayoutEqualsAnUnbrokenOne) {
  const std::string options =
      "--data data --epochs 3 --shuffle 5 --seed 9 --lr 0.25 --warmup-steps 5 --weight-decay 0.5 "
      "--no-decay w ";
  train(options + "--steps 8 --log whole");
  const auto traced = [&] {
    std::string text;
    for (const Record& step : stepsSeen()) text += nlohmann::json(step).dump();
    return text;
  };
  const std::string trace = traced();
  makeFolder(tokenModel({1, 1}), "alone");
  train(options + "--steps 3 --log parts --save ckpt --resume-if-present ckpt");
  std::string traces = traced();
  train("--resume ckpt --steps 4 --log parts --save ckpt", "alone");
  traces += traced();
  train("--resume-if-present ckpt --steps 8 --log parts");
  EXPECT_EQ(traces + traced(), trace);
  EXPECT_EQ(readFile(at("parts")), readFile(at("whole")));
}

TEST_F(RunsOnOneRank, AResumedRunTakesNewOptionsAndKnowsItsData) {
  train("--data data --steps 1 --lr 0.5 --save ckpt");
  EXPECT_THAT(train("--resume ckpt").err, mentions("already at step 1"));
  fs::copy_file(at("data"), at("copy"));
  train("--resume ckpt --steps 2 --lr 2 --data copy");
  EXPECT_THAT(seen("learning_rate"), ElementsAre(2));
  EXPECT_THAT(rowsSeen(), ElementsAre(4, 5, 6, 7));
  writeTensors(at("other"), {tokenRows(20, 30)});
  EXPECT_THAT(train("--resume ckpt --steps 2 --data other").err, mentions("from its start"));
  EXPECT_THAT(rowsSeen(), ElementsAre(20, 21, 22, 23));
  EXPECT_THAT(train("--resume ckpt --steps 3 --data data other").err, mentions("has grown"));
  EXPECT_THAT(rowsSeen(), ElementsAre(4, 5, 6, 7, 8, 9, 20, 21));
  train("--weights ckpt --data data --steps 1 --log log");
  EXPECT_THAT(allOf(read("log"), "loss"), ElementsAre(1));
  fs::remove(at("data"));
  EXPECT_THAT(train("--resume ckpt --steps 0 --eval-data copy").out,
              mentions("\"step\": 1, \"eval_loss\": 4,"));
}

TEST_P(Runs, ANonFiniteStepStopsTheRunAndIsNeverSaved) {
  writeTensors(at("overflows"), {tokenRows(54, 69)});
  EXPECT_THAT(errorOf("train --data overflows --steps 4 --save ckpt --save-every 1 --log log", 3),
              mentions("step 3", "gradient norm is infinite"));
  EXPECT_THAT(allOf(read("log"), "step"), ElementsAre(1, 2));
  EXPECT_THAT(train("--resume ckpt --steps 0 --eval-data data").out, mentions("\"step\": 2,"));

  makeFolder(regressionModel(GetParam()));
  writeTensors(at("nan"),
               {counting("x", {4, 2}), counting("y", {4, 1}),
                makeTensor("labels", DType::F32, {4}, std::vector<float>{0, NAN, 0, 0})});
  EXPECT_THAT(errorOf("train --data nan --steps 1 --save fresh", 3), mentions("loss is NaN"));
  EXPECT_FALSE(fs::exists(at("fresh")));
  EXPECT_THAT(errorOf("train --eval-data nan --steps 0"), mentions("nan: row 1 of labels", "NaN"));
}

TEST_F(RunsOnOneRank, WithALossScaleAnOverflowIsASkippedStepUntilItNeverEnds) {
  Manifest manifest = tokenModel({1, 1});
  manifest.training = {.loss = Loss::CausalLm, .classes = 100, .mayPad = true, .scalesLoss = true};
  makeFolder(manifest);
  writeTensors(at("overflows"), {tokenRows(64, 68)});
  EXPECT_THAT(train("--data overflows data --steps 2 --log log").err,
              mentions("overflowed f16: 1"));
  EXPECT_THAT(readFile(at("log")), mentions("\"grad_norm\": null", "\"skipped\": true}\n{"));
  EXPECT_THAT(errorOf("train --data overflows --steps 99 --epochs 99", 3),
              mentions("step 50", "bf16"));
}

TEST_P(Runs, BenchmarksOnRandomTokensWithinTheTable) {
  const std::vector<Record> lines = recordsIn(train("--benchmark 2").out);
  ASSERT_EQ(lines.size(), 1);
  EXPECT_GT(lines[0].at("median_ms")[0], 0);
  const Manifest manifest = tokenModel(GetParam());
  EXPECT_EQ(lines[0].at("peak_bytes")[0], manifest.weightBytes + manifest.activationBytes);
  EXPECT_GT(lines[0].at("resident_bytes")[0], 1 << 20);
  EXPECT_THAT(rowsSeen(), Each(testing::Lt(70)));
  EXPECT_THAT(rowsSeen(), Not(Each(rowsSeen().at(0))));
}

TEST_F(RunsOnOneRank, AnEmptyListOfGpusIsNotPassedOnToOtherHosts) {
  makeFolder(tokenModel({2, 1}));
  writeFileAtomically(at("mpirun"), "#!/bin/sh\necho \"$@\"\n");
  fs::permissions(at("mpirun"), fs::perms::owner_all);
  const auto mpirunsWords = [&](const std::string& gpus) {
    return start({"env", "PATH=" + at("").string(), "OMPI_MCA_orte_default_hostfile=hosts",
                  "CUDA_VISIBLE_DEVICES=" + gpus, at("model/program"), "train", "--benchmark", "1"})
        .wait()
        .out;
  };
  EXPECT_THAT(mpirunsWords("0,1"), mentions("-x CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(mpirunsWords(""), testing::AllOf(mentions("--hostfile"), Not(mentions("VISIBLE"))));
}

TEST_F(RunsOnOneRank, RefusesBadOptionsByName) {
  const std::string before = readFile(at("data"));
  for (const std::string bad :
       {"--lr -1",           "--lr nan",           "--lr 1e+99",        "--lr fast",
        "--weight-decay -1", "--betas 0.9",        "--epsilon 0",       "--clip-norm 0",
        "--epochs 0",        "--shuffle x",        "--seed -1",         "--schedule step",
        "--last-batch keep", "--warmup-steps 1.5", "--no-decay absent", "--log data",
        "--log absent/log",  "--deterministic",    "--save-every",      "--eval-every",
        "--inputs"}) {
    const bool needsValue = bad.find(' ') == std::string::npos;
    EXPECT_THAT(errorOf("train --data data --steps 1 " + bad + (needsValue ? "=1" : "")),
                mentions(bad));
  }
  EXPECT_THAT(errorOf("train --data data --steps 1 --betas 0.9,1"), mentions("--betas 1"));
  EXPECT_THAT(errorOf("train --data data --steps 1 --betas 0.9 --betas 0.99"), mentions("twice"));
  EXPECT_THAT(errorOf("train --data data --log --steps 1"), mentions("--log needs a value"));
  EXPECT_THAT(errorOf("train --data data --steps 1 --no-decay [w]x[y]"), mentions("[w]x[y]"));
  EXPECT_THAT(errorOf("train --data data --steps 1 --steps 2"), mentions("twice"));
  EXPECT_THAT(errorOf("train --data data --step 1"), mentions("did you mean --steps"));
  EXPECT_THAT(errorOf("train --data data"), mentions("--steps"));
  EXPECT_THAT(errorOf("train --steps 1"), mentions("--data"));
  EXPECT_THAT(errorOf("train --steps 0"), mentions("--eval-data"));
  EXPECT_THAT(errorOf("train --steps 1 --resume absent"), mentions("absent"));
  EXPECT_THAT(errorOf("train --benchmark 1 --save ckpt"), mentions("--save"));
  EXPECT_THAT(errorOf("train --data data --steps 1 --save model"), mentions("model"));
  EXPECT_THAT(errorOf("run --benchmark 1"), mentions("compiled for `train`"));
  EXPECT_EQ(readFile(at("data")), before);
  makeFolder(regressionModel({1, 1}));
  EXPECT_THAT(errorOf("train --benchmark 1 --betas 0.5,0.5"), mentions("--betas", "sgd"));
}

TEST_F(RunsOnOneRank, AStepWithoutAnOptimizerOnlyRuns) {
  Manifest manifest = tokenModel({1, 1});
  manifest.training = {.loss = Loss::CausalLm, .optimizer = Optimizer::None, .classes = 100};
  manifest.inputs.erase(manifest.inputs.begin() + 3, manifest.inputs.end() - 2);
  makeFolder(manifest);
  EXPECT_THAT(errorOf("train --data data --steps 1"), mentions("no optimizer"));
  writeTensors(at("in"), {tokenRows(0, 4), tokenRows(10, 14, "labels")});
  const Outcome outcome = call("run --inputs in");
  EXPECT_THAT(outcome.out, mentions("loss: f32[] = 12\n"));
  EXPECT_THAT(outcome.out, Not(mentions("correct")));
  EXPECT_THAT(seen("drops"), ElementsAre(1));
  writeTensors(at("in"), {tokenRows(0, 4), tokenRows(96, 100, "labels")});
  EXPECT_THAT(errorOf("run --inputs in"), mentions("row 3 of labels", "100"));
}

}  // namespace
}  // namespace partita
