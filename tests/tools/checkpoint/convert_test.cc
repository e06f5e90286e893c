#include <nlohmann/json.hpp>
#include <set>

#include "strategy/formats/checkpoint.h"
#include "strategy/plan/mesh.h"
#include "tests/base/checkpoints/faults.h"
#include "tools/partita/checkpoint/command.h"

namespace partita::checkpoint {
namespace {

using testing::AnyOf;
using testing::ContainsRegex;

constexpr int kLayers = 13;
constexpr const char* kState = R"({"data":{"position":96},"flags":{"--seed":["5"]},"step":12})";

using Model = std::vector<WholeTensor>;

// A tied embedding, a frozen and an unused parameter, and layers with a matrix and a vector each.
Model randomModel(std::mt19937& random, int layers = kLayers) {
  Model model;
  const auto add = [&](const std::string& name, const Shape& shape, SavedRole role, DType type) {
    std::vector<float> values(elementCount(shape));
    for (float& value : values) value = static_cast<float>(random() % (1 << 24));
    model.push_back({name, shape, values, type, role});
  };
  const auto addTrained = [&](const std::string& name, const Shape& shape) {
    for (const SavedRole role :
         {SavedRole::Parameter, SavedRole::FirstMoment, SavedRole::SecondMoment}) {
      add(name, shape, role, DType::F32);
    }
  };
  addTrained("embedding", {37, 60});
  for (int layer = 0; layer < layers; ++layer) {
    addTrained(concat("h.", layer, ".weight"), {1 + below(random, 48), 1 + below(random, 90)});
    addTrained(concat("h.", layer, ".bias"), layer == 5 ? Shape() : Shape{1 + below(random, 9)});
  }
  add("frozen", {12, 7}, SavedRole::Frozen, DType::BF16);
  add("unused", {5}, SavedRole::Unused, DType::I32);
  add(training::kUpdates, {}, SavedRole::Counter, DType::I64);
  return model;
}

Plan randomPlan(std::mt19937& random, const Model& model, Pipeline pipeline, int64_t stageDevices) {
  Plan plan{.mesh = {primeFactorsOf(stageDevices)},
            .pipeline = pipeline,
            .dtype = below(random, 2) == 0 ? DType::F32 : DType::BF16,
            .training = TrainingJob(),
            .stepSeconds = 1};
  for (const WholeTensor& tensor : model) {
    if (tensor.role != SavedRole::Parameter && tensor.role != SavedRole::Frozen) continue;
    PlannedTensor& planned = plan.parameters.emplace_back();
    planned.name = tensor.name;
    planned.shape = tensor.shape;
    planned.slices = planned.optimizerSlices = Shape(tensor.shape.size(), 1);
    if (!tensor.shape.empty()) planned.factors = randomFactors(random, elementCount(tensor.shape));
    planned.layout = randomLayout(random, plan.mesh, std::ssize(planned.factors));
    planned.isTrained = tensor.role == SavedRole::Parameter;
    planned.optimizerLayout = randomLayout(random, plan.mesh, std::ssize(planned.factors));
    if (pipeline.stages == 1) continue;
    if (tensor.name.starts_with("h.")) {
      const int64_t layer = std::stoi(tensor.name.substr(2));
      planned.stages = {pipeline.stageOf(layer * pipeline.chunks() / kLayers)};
    } else {
      planned.stages = {below(random, pipeline.stages - 1), pipeline.stages - 1};
    }
  }
  return plan;
}

Plan randomPlan(std::mt19937& random, const Model& model) {
  const int64_t stages = 1 + below(random, 4);
  const Pipeline pipeline = {stages, stages == 1 ? 1 : 1 + below(random, 3)};
  return randomPlan(random, model, pipeline, 1 + below(random, 6));
}

// What a rank holds of a tensor as it is saved, if anything.
std::optional<Slice> heldBy(const Plan& plan, const WholeTensor& tensor, int64_t rank) {
  const auto planned = std::ranges::find(plan.parameters, tensor.name, &PlannedTensor::name);
  if (planned == plan.parameters.end()) return Slice{tensor.shape, wholeBox(tensor.shape)};
  const int64_t devices = plan.mesh.deviceCount();
  if (!planned->stages.empty() && std::ranges::count(planned->stages, rank / devices) == 0)
    return {};
  const bool isStored = tensor.role == SavedRole::Frozen ||
                        (tensor.role == SavedRole::Parameter && plan.dtype == DType::F32);
  return Slice{planned->factors,
               localBox(plan.mesh, isStored ? planned->layout : planned->optimizerLayout,
                        planned->factors, rank % devices)};
}

// By the manual's rule, not the product's code: a slice is stored by the first rank that holds it.
void saveAs(const Plan& plan, const Model& model, const fs::path& folder) {
  CheckpointUpdate update(folder);
  CheckpointIndex index{.devices = plan.devices(), .stages = plan.pipeline.stages, .state = kState};
  std::map<const WholeTensor*, std::vector<Box>> stored;
  for (int64_t rank = 0; rank < plan.devices(); ++rank) {
    std::vector<SliceToSave> slices;
    for (const WholeTensor& tensor : model) {
      const std::optional<Slice> held = heldBy(plan, tensor, rank);
      if (!held || std::ranges::count(stored[&tensor], held->box) != 0) continue;
      stored[&tensor].push_back(held->box);
      slices.push_back(sliceToSave(tensor, *held));
    }
    index.add(writeShard(update.files(), rank, std::move(slices)));
  }
  update.addModelFile("config.json", "{}");
  update.commit(index);
}

class Converting : public testing::Test {
 protected:
  Converting() {
    saveAs(first, model, source);
    saveStrategyCheckpoint(second, strategy);
  }

  static std::string run(const std::vector<std::string>& words) {
    std::ostringstream out;
    runCommand(words, out);
    return out.str();
  }
  void convert() const { run({"convert", source, "--to", strategy, "-o", target, "--overwrite"}); }
  void convertTo(const Plan& plan, const fs::path& from, const fs::path& to) const {
    saveStrategyCheckpoint(plan, strategy);
    run({"convert", from, "--to", strategy, "-o", to});
  }
  // It changes no file.
  std::string refusal(const fs::path& to) const {
    const auto before = filesIn(scratch.path());
    std::string message = refusalOf([&] { run({"convert", source, "--to", strategy, "-o", to}); });
    EXPECT_TRUE(filesIn(scratch.path()) == before) << message;
    EXPECT_FALSE(exists(target));
    return message;
  }
  std::string refusalOfPlan(const std::function<void(Plan&)>& change) const {
    Plan plan = second;
    change(plan);
    saveStrategyCheckpoint(plan, strategy);
    return refusal(target);
  }
  // The target then holds other values under the same names.
  std::vector<float> saveEarlierTarget() const {
    saveTensors(target, {{"embedding", {4}, ramp(4, 0)}});
    return ramp(4, 0);
  }

  const TemporaryFolder scratch;
  const fs::path source = scratch.path() / "a", target = scratch.path() / "b",
                 strategy = scratch.path() / "b.strategy";
  std::mt19937 random{1};
  const Model model = randomModel(random, 1);
  const Plan first = randomPlan(random, model, {1}, 2), second = randomPlan(random, model, {2}, 1);
};

TEST_F(Converting, ThereAndBackGivesEachLayoutsOwnFilesBitForBit) {
  for (int seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 draws(seed);
    const Model deep = randomModel(draws);
    const Plan a = randomPlan(draws, deep), b = randomPlan(draws, deep);
    const TemporaryFolder folder;
    const auto at = [&](const char* name) { return folder.path() / name; };
    saveAs(a, deep, at("a"));
    saveAs(b, deep, at("b"));
    const auto original = filesIn(at("a"));
    convertTo(b, at("a"), at("there"));
    convertTo(a, at("there"), at("back"));
    ASSERT_TRUE(filesIn(at("there")) == filesIn(at("b")));
    ASSERT_TRUE(filesIn(at("back")) == original);
    ASSERT_TRUE(filesIn(at("a")) == original);
  }
}

TEST_F(Converting, ToMoreShardsThanMayBeOpenAndPartsLongerThanItsBuffer) {
  const Model wide = {{"w", {1100, 1001}, ramp(1101100, 0)}};
  Plan plan = randomPlan(random, wide, {1}, 300);
  plan.dtype = DType::F32;
  plan.parameters[0].factors = {1100, 1001};
  plan.parameters[0].layout = plan.parameters[0].optimizerLayout = {{{0}, {1, 2, 3, 4}}};
  saveTensors(source, wide, 3);
  convertTo(plan, source, target);
  EXPECT_EQ(CheckpointReader(target).index().shards.size(), 300);
  EXPECT_EQ(readWhole(target, "w"), wide[0].values);
}

TEST_F(Converting, ToAPlanThatTrainsNothingKeepsAllTheState) {
  Plan plan = second;
  plan.training.reset();
  for (PlannedTensor& tensor : plan.parameters) tensor.isTrained = false;
  convertTo(plan, source, target);
  convertTo(first, target, scratch.path() / "back");
  EXPECT_TRUE(filesIn(scratch.path() / "back") == filesIn(source));
}

TEST_F(Converting, ShowsEachFilesStageAndItsLayersInNumericOrder) {
  const Model deep = randomModel(random);
  saveAs(randomPlan(random, deep, {2, 2}, 1), deep, target);
  const std::string text = run({"show", target});
  EXPECT_THAT(text, mentions("Step 12, saved by 2 devices in 2 stages"));
  EXPECT_THAT(text, ContainsRegex("rank-00000.safetensors +[0-9.]+ KiB +0 +0-3,7-9 "));
  EXPECT_THAT(text, ContainsRegex("rank-00001.safetensors +[0-9.]+ KiB +1 +4-6,10-12 "));
  EXPECT_LT(text.find("h.9.weight"), text.find("h.10.bias"));
  const auto shard = nlohmann::json::parse(run({"show", target, "--json"}))["shards"][1];
  EXPECT_EQ(shard["stage"], 1);
  EXPECT_EQ(shard["layers"], nlohmann::json({4, 5, 6, 10, 11, 12}));
}

TEST_F(Converting, RefusesAMissingCutOffOrAlteredShardByName) {
  const fs::path shard = source / "shards-1" / shardName(1);
  const std::string whole = readFile(shard);
  // Every byte counts here, the optimizer's too.
  for (size_t byte = 0; byte < whole.size(); byte += whole.size() / 23) {
    flipBit(shard, byte);
    EXPECT_THAT(refusal(target), mentions(shard.string(), "damaged")) << byte;
    flipBit(shard, byte);
  }
  fs::resize_file(shard, whole.size() - 1);
  EXPECT_THAT(refusal(target), mentions(shard.string(), "cut off"));
  fs::remove(shard);
  EXPECT_THAT(refusal(target), mentions(shard.string()));
}

TEST_F(Converting, RefusesAnotherModelsPlanByName) {
  EXPECT_THAT(refusalOfPlan([](Plan& plan) { plan.parameters[0].name = "other"; }),
              mentions(source.string(), "another model", strategy.string(), "lacks other"));
  EXPECT_THAT(refusalOfPlan([](Plan& plan) { plan.parameters[0].shape = {60, 37}; }),
              mentions("another model", "embedding is [37, 60]", "[60, 37]"));
  EXPECT_THAT(refusalOfPlan([](Plan& plan) { plan.parameters.pop_back(); }),
              mentions("another model", "has frozen"));
}

TEST_F(Converting, RefusesAFileThatLeavesAPlaceOpen) {
  EXPECT_THAT(refusalOfPlan([](Plan& plan) { plan.parameters[0].stages.clear(); }),
              mentions(strategy.string(), "which ranks hold embedding", "--load-strategy"));
  writeFileAtomically(strategy, R"({"devices": 2, "ops": []})");
  EXPECT_THAT(refusal(target), mentions("which ranks hold embedding"));
  writeFileAtomically(strategy, R"({"ops": []})");
  EXPECT_THAT(refusal(target), mentions("how many devices"));
  writeFileAtomically(strategy, R"({"parallel_layout_item": {"embedding":
      {"dev_matrix": [2], "tensor_map": [0, -1], "tensor_shape": [37, 60]}}})");
  EXPECT_THAT(refusal(target), mentions("MindSpore", "--load-strategy"));
}

TEST_F(Converting, NeverWritesToItsSourceOrToAForeignFolder) {
  create_directory_symlink(source, scratch.path() / "link");
  for (const char* name : {"a", "a/", "a/../a", "link", "a/new", "link/shards-1/new", "new/../a"}) {
    EXPECT_THAT(refusal(scratch.path() / name), mentions("never changed")) << name;
  }
  create_directory(scratch.path() / "mine");
  writeFileAtomically(scratch.path() / "mine/notes.txt", "mine");
  EXPECT_THAT(refusal(scratch.path() / "mine"), mentions("notes.txt"));
}

TEST_F(Converting, ReplacesACheckpointOnlyIfAskedTo) {
  const std::vector<float> earlier = saveEarlierTarget();
  EXPECT_THAT(refusalOf([&] { convertTo(second, source, target); }), mentions("--overwrite"));
  EXPECT_EQ(readWhole(target, "embedding"), earlier);
}

TEST_F(Converting, KilledAtAnyPointLeavesTheSourceAndTheOldTargetOrTheNew) {
  if (!killAtSystemCall(0, [] {})) GTEST_SKIP() << "this machine does not allow ptrace";
  const auto original = filesIn(source);
  const std::vector<float> earlier = saveEarlierTarget();
  std::set<std::vector<float>> outcomes;
  for (int calls = 0; killAtSystemCall(calls, [&] { convert(); }); ++calls) {
    const std::vector<float> now = readWhole(target, "embedding");
    outcomes.insert(now);
    if (now != earlier) saveEarlierTarget();
  }
  EXPECT_THAT(outcomes, testing::UnorderedElementsAre(earlier, model[0].values));
  EXPECT_TRUE(filesIn(source) == original);
}

TEST_F(Converting, OnADiskThatFillsAtAnyPointFailsAndLeavesAWholeCheckpoint) {
  if (!canFillDisk()) GTEST_SKIP() << "this needs ptrace on x86-64";
  int calls = 0;
  for (;; ++calls) {
    const std::vector<float> earlier = saveEarlierTarget();
    const std::optional<int> status = fillDiskAtCall(calls, [&] { convert(); });
    if (!status) break;
    ASSERT_GT(*status, 0) << "no error after call " << calls;
    ASSERT_THAT(readWhole(target, "embedding"), AnyOf(earlier, model[0].values));
  }
  EXPECT_GT(calls, 20);
  EXPECT_EQ(readWhole(target, "embedding"), model[0].values);
}

}  // namespace
}  // namespace partita::checkpoint
