#include <cmath>

#include "tests/base/checkpoints/support.h"
#include "tests/runtime/checkpoints/job.h"
#include "tests/runtime/core/process.h"

namespace partita {
namespace {

using enum WeightRole;
using testing::ElementsAre;
using testing::IsEmpty;

TEST(AnyLayout, LoadsTheBitsThatAnyOtherSaved) {
  const TemporaryFolder folder, scratch;
  std::vector<std::string> words = mpirun(6, scratch.path());
  words.emplace_back(ROUNDS_PROGRAM);
  const Outcome outcome = Process(folder.path(), words).wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "passed\n");
}

// A model of the vectors a and b.
Manifest trainingStep(Optimizer optimizer, DType type = DType::F32, bool freezesB = false) {
  Manifest manifest{.training = ProgramTraining{.optimizer = optimizer}};
  for (const std::string name : {"a", "b"}) {
    if (name == "b" && freezesB) {
      manifest.weights.push_back(weightOf(name, Frozen, {6}, type));
      manifest.training->untrained.push_back(weightOf(name, Frozen, {6}));
      continue;
    }
    manifest.weights.push_back(weightOf(name, Parameter, {6}, type));
    if (type != DType::F32) manifest.weights.push_back(weightOf(name, Master, {6}));
    if (optimizer != Optimizer::AdamW) continue;
    manifest.weights.push_back(weightOf(name, FirstMoment, {6}));
    manifest.weights.push_back(weightOf(name, SecondMoment, {6}));
  }
  manifest.weights.push_back(weightOf(training::kUpdates, Counter, {}, DType::I64));
  return manifest;
}

class Loading : public testing::Test {
 protected:
  void saveFrom(const Manifest& manifest) {
    Job job(alone, manifest, compiled);
    for (const ProgramWeight& weight : manifest.weights) {
      const std::string& name = weight.tensor.name;
      const bool isMoment = weight.role == FirstMoment || weight.role == SecondMoment;
      job.set(name, weight.role,
              weight.role == Counter ? std::vector<float>{5}
              : isMoment             ? moment
              : name == "a"          ? a
                                     : b);
    }
    job.checkpoints.save({checkpoint}, R"({"step": 5})");
  }
  std::string refusalOfWeights(const std::vector<ProgramWeight>& weights) const {
    Job job(alone, {.weights = weights}, compiled);
    return refusalOf([&] { job.checkpoints.loadParameters(checkpoint); });
  }
  void setConfig(const std::string& text) const {
    create_directories(compiled / "model");
    writeFileAtomically(compiled / "model/config.json", text);
  }

  const runtime::Ranks alone{MPI_COMM_NULL};
  const TemporaryFolder scratch;
  const fs::path compiled = scratch.path(), checkpoint = scratch.path() / "ckpt";
  const std::vector<float> a = ramp(6, 1), b = ramp(6, 2), moment = ramp(6, 3),
                           zeros = std::vector<float>(6);
};

TEST_F(Loading, GivesBackTheTrainersState) {
  EXPECT_FALSE(runtime::holdsCheckpoint(alone, checkpoint));
  saveFrom(trainingStep(Optimizer::Sgd));
  EXPECT_TRUE(runtime::holdsCheckpoint(alone, checkpoint));
  EXPECT_EQ(runtime::readCheckpointState(alone, checkpoint), R"({"step":5})");
}

TEST_F(Loading, IntoF16TakesTheMasterAndStartsTheLossScale) {
  saveFrom(trainingStep(Optimizer::AdamW, DType::BF16));
  Manifest manifest = trainingStep(Optimizer::AdamW, DType::F16);
  manifest.weights.push_back(weightOf(training::kScaleShift, Counter, {}, DType::I64));
  Job job(alone, manifest, compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("a", Master, a) && job.holds("a", Parameter, a));
  EXPECT_TRUE(job.holds("b", SecondMoment, moment));
  EXPECT_TRUE(job.holds(training::kUpdates, Counter, {5}));
  EXPECT_TRUE(job.holds(training::kScaleShift, Counter, {0}));
  EXPECT_THAT(job.notes, IsEmpty());
}

TEST_F(Loading, SgdIntoAdamStartsTheOptimizerAfresh) {
  saveFrom(trainingStep(Optimizer::Sgd));
  Job job(alone, trainingStep(Optimizer::AdamW), compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("a", Parameter, a) && job.holds("a", FirstMoment, zeros));
  EXPECT_TRUE(job.holds(training::kUpdates, Counter, {0}));
  EXPECT_THAT(job.notes, ElementsAre(mentions("AdamW", "afresh")));
}

TEST_F(Loading, AdamIntoSgdDropsTheMoments) {
  saveFrom(trainingStep(Optimizer::AdamW));
  Job job(alone, trainingStep(Optimizer::Sgd), compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("b", Parameter, b));
  EXPECT_THAT(job.notes, ElementsAre(mentions("moments", "drops")));
}

TEST_F(Loading, AThawedParameterStartsEveryMomentAfresh) {
  saveFrom(trainingStep(Optimizer::AdamW, DType::F32, /*freezesB=*/true));
  Job job(alone, trainingStep(Optimizer::AdamW), compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("a", Parameter, a) && job.holds("a", FirstMoment, zeros));
  EXPECT_TRUE(job.holds(training::kUpdates, Counter, {0}));
  EXPECT_THAT(job.notes, ElementsAre(mentions("did not train b"), mentions("afresh")));
}

TEST_F(Loading, ANewlyFrozenParameterKeepsItsTrainedBitsThroughLaterSaves) {
  saveFrom(trainingStep(Optimizer::AdamW));
  Job job(alone, trainingStep(Optimizer::AdamW, DType::BF16, /*freezesB=*/true), compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("b", Frozen, b) && job.holds("a", FirstMoment, moment));
  EXPECT_THAT(job.notes, ElementsAre(mentions("trained b")));
  // Each save's source is gone by then.
  for (int save = 0; save < 2; ++save) {
    remove_all(checkpoint);
    job.checkpoints.save({checkpoint}, "{}");
    EXPECT_EQ(readWhole(checkpoint, "b"), b);
  }
}

TEST_F(Loading, AFrozenParameterIsSavedAsItsFileHadItWhenTheRunBegan) {
  Manifest manifest = trainingStep(Optimizer::Sgd, DType::BF16, /*freezesB=*/true);
  manifest.weights[2].file = "b";
  writeFileAtomically(compiled / "b", bytesOf(b));
  Job job(alone, manifest, compiled);
  job.checkpoints.checkTarget({checkpoint});
  writeFileAtomically(compiled / "b", bytesOf(a));
  job.checkpoints.save({checkpoint}, "{}");
  EXPECT_EQ(readWhole(checkpoint, "b"), b);
}

TEST_F(Loading, AFileThatAppearsInTheTargetDoesNotCostTheSave) {
  Job job(alone, trainingStep(Optimizer::Sgd), compiled);
  job.set("a", Parameter, a);
  const runtime::SaveTarget target = runtime::claimTarget(alone, checkpoint, false);
  job.checkpoints.checkTarget(target);
  writeFileAtomically(checkpoint / "notes.txt", "");
  job.checkpoints.save(target, "{}");
  EXPECT_EQ(readWhole(checkpoint, "a"), a);
}

TEST_F(Loading, ParametersAloneNeedNoneOfTheFoldersButItsConstants) {
  Manifest training = trainingStep(Optimizer::AdamW);
  training.training->untrained.push_back(weightOf("pooler", Frozen, {2}));
  saveFrom(training);
  Manifest manifest{.weights = {weightOf("a", Frozen, {6}, DType::BF16), weightOf("b", Frozen, {6}),
                                weightOf("constant at 0", Constant, {6})}};
  manifest.weights[0].file = "gone";
  manifest.weights[2].file = "constants";
  writeFileAtomically(compiled / "constants", bytesOf(moment));
  Job job(alone, manifest, compiled);
  job.checkpoints.loadParameters(checkpoint);
  EXPECT_TRUE(job.holds("a", Frozen, a) && job.holds("b", Frozen, b));
  EXPECT_TRUE(job.holds("constant at 0", Constant, moment));
  EXPECT_THAT(job.notes, IsEmpty());
}

TEST_F(Loading, AnotherModelIsRefusedByName) {
  saveFrom(trainingStep(Optimizer::Sgd, DType::F32, /*freezesB=*/true));
  const ProgramWeight first = weightOf("a", Frozen, {6}), second = weightOf("b", Frozen, {6});
  EXPECT_THAT(refusalOfWeights({first, weightOf("b", Frozen, {2, 3})}),
              mentions(checkpoint.string(), "another model", "b is f32[6]", "[2, 3]"));
  EXPECT_THAT(refusalOfWeights({first, weightOf("b", Frozen, {6}, DType::I64)}), mentions("i64"));
  EXPECT_THAT(refusalOfWeights({first, second, weightOf("c", Frozen, {1})}), mentions("lacks c"));
  EXPECT_THAT(refusalOfWeights({first}), mentions("another model", "it has b"));
}

TEST_F(Loading, AnotherConfigIsRefusedOrNoted) {
  setConfig(R"({"rope_theta": 5e5, "attention_dropout": 0, "dtype": "float16"})");
  saveFrom(trainingStep(Optimizer::Sgd));
  Job job(alone, trainingStep(Optimizer::Sgd), compiled);
  setConfig(R"({"num_attention_heads": 2})");
  EXPECT_THAT(refusalOf([&] { job.checkpoints.loadParameters(checkpoint); }),
              mentions("num_attention_heads is 32 there and 2 here"));
  setConfig(R"({"dtype": "float32"})");
  const auto namesRope = mentions("rope_theta is 500000.0 there and 10000 here");
  EXPECT_THAT(refusalOf([&] { job.checkpoints.resume(checkpoint); }), namesRope);
  job.checkpoints.loadParameters(checkpoint);
  setConfig(R"({"rope_theta": 5e5, "attention_dropout": 0.1})");
  job.checkpoints.resume(checkpoint);
  EXPECT_THAT(job.notes, ElementsAre(namesRope, mentions("differs in attention_dropout;")));
}

TEST_F(Loading, ASaveHasTheModelsFilesAsTheyWereWhenTheRunBegan) {
  setConfig("{}");
  Job job(alone, trainingStep(Optimizer::Sgd), compiled);
  remove_all(compiled / "model");
  job.checkpoints.save({checkpoint}, "{}");
  EXPECT_EQ(readFile(checkpoint / "shards-1/model/config.json"), "{}");
}

TEST_F(Loading, OnlyTheJobsOwnCheckpointIsReplacedUnlessAskedFor) {
  saveFrom(trainingStep(Optimizer::Sgd));
  Job first(alone, trainingStep(Optimizer::Sgd), compiled);
  Job second(alone, trainingStep(Optimizer::Sgd), compiled);
  const auto refusal = [&](Job& job) {
    return refusalOf([&] { job.checkpoints.save({checkpoint}, "{}"); });
  };
  first.checkpoints.loadParameters(checkpoint);
  EXPECT_THAT(refusal(first), mentions("--overwrite"));
  first.checkpoints.resume(checkpoint);
  second.checkpoints.resume(checkpoint);
  EXPECT_EQ(refusal(first) + refusal(first), "");
  EXPECT_THAT(refusal(second), mentions("--overwrite"));
  second.set("a", Parameter, b);
  second.checkpoints.save({.path = checkpoint, .overwrites = true}, "{}");
  EXPECT_EQ(readWhole(checkpoint, "a"), b);
}

TEST_F(Loading, AValueThatTheStepCouldNotLoadAgainIsNotSaved) {
  const Manifest manifest = trainingStep(Optimizer::AdamW, DType::F16);
  saveFrom(manifest);
  for (const auto& [role, value] :
       {std::pair(Master, NAN), {Master, 70000.0F}, {SecondMoment, INFINITY}}) {
    Job job(alone, manifest, compiled);
    job.checkpoints.resume(checkpoint);
    job.set("b", role, {0, 0, 0, 0, 0, value});
    EXPECT_THAT([&] { job.checkpoints.save({checkpoint}, "{}"); },
                testing::ThrowsMessage<Error>(mentions(" b holds", "not saved")));
    EXPECT_EQ(readWhole(checkpoint, "b"), b);
  }
}

TEST_F(Loading, OnlyValuesThatTrainingRuinedKeepAStateFromBeingSaved) {
  const Manifest manifest = trainingStep(Optimizer::AdamW);
  saveFrom(manifest);
  Job first(alone, manifest, compiled);
  first.checkpoints.resume(checkpoint);
  first.set("b", Parameter, {NAN, -3e38F, 0, 0, 0, 0});
  first.checkpoints.acceptStartingValues();
  first.checkpoints.save({checkpoint}, "{}");

  Job second(alone, manifest, compiled);
  second.checkpoints.resume(checkpoint);
  second.set("b", Parameter, {NAN, -3e38F, 0, 0, 0, 7});
  for (int time = 0; time < 2; ++time) second.checkpoints.save({checkpoint}, "{}");
  for (const float value : {NAN, 1e20F}) {
    second.set("b", Parameter, {NAN, -3e38F, 0, 0, 0, value});
    EXPECT_THAT([&] { second.checkpoints.save({checkpoint}, "{}"); },
                testing::ThrowsMessage<Error>(mentions(" b holds", "not saved")));
  }
  EXPECT_EQ(readWhole(checkpoint, "b").back(), 7);
}

TEST_F(Loading, AWeightOfOneElementThatWasAConstantComesFromTheModelsFile) {
  Manifest manifest = trainingStep(Optimizer::AdamW);
  saveFrom(manifest);
  for (const WeightRole role : {FirstMoment, SecondMoment, Parameter}) {
    manifest.weights.push_back(weightOf("bias", role, {1}));
  }
  manifest.weights.back().file = "bias";
  writeFileAtomically(compiled / "bias", bytesOf(std::vector<float>{7}));
  Job job(alone, manifest, compiled);
  job.checkpoints.resume(checkpoint);
  EXPECT_TRUE(job.holds("bias", Parameter, {7}) && job.holds("bias", FirstMoment, {0}));
  EXPECT_TRUE(job.holds("a", FirstMoment, moment));
}

TEST_F(Loading, DamageToAnUnusedParameterIsFoundBeforeAnyStep) {
  Manifest manifest = trainingStep(Optimizer::Sgd);
  manifest.training->untrained.push_back(weightOf("pooler", Frozen, {2}));
  saveFrom(manifest);
  flipBit(checkpoint / "shards-1" / shardName(0),
          CheckpointReader(checkpoint).find("pooler", SavedRole::Unused)->slices[0].offset);
  Job job(alone, manifest, compiled);
  EXPECT_THAT(refusalOf([&] { job.checkpoints.resume(checkpoint); }), mentions("unused/pooler"));
}

}  // namespace
}  // namespace partita
