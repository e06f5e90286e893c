// This process never calls MPI_Init.

#include "base/tensors/tensor_file.h"
#include "runtime/abi/caller/connection.h"
#include "tests/compiler/api/lookup.h"
#include "tests/compiler/api/support.h"
#include "tests/runtime/core/process.h"

namespace api_test {
namespace {

using partita::CompiledModel;
using partita::viewOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Embedding : public testing::Test {
 protected:
  static partita::Model lookup(partita::Function last) {
    partita::Model model;
    const partita::Value ids = model.input("ids", {2}, partita::ElementType::I64);
    const partita::Value rows =
        model.embedding("rows", model.parameter(viewOf("table", {3, 2}, kTable)), ids);
    const partita::Value sums =
        model.matmul("sums", rows, model.parameter(viewOf("w", {2}, kWeight)));
    model.output("y", model.apply("last", last, sums));
    return model;
  }
  fs::path compile(const char* name, const partita::PlanOptions& options = {},
                   partita::Function last = partita::Function::Relu) const {
    compileForCpu(lookup(last), scratch.path() / name, options);
    return scratch.path() / name;
  }
  void call(const std::vector<std::string>& words) const {
    const partita::Outcome outcome = partita::Process(scratch.path(), words).wait();
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }

  const partita::TemporaryFolder scratch;
  const partita::PlanOptions split = {.devices = 2, .shards = {{"sums", {{1, 2}, {2}}}}};
};

TEST_F(Embedding, OneDeviceRunsWithoutMpiAndOutlivesBadInput) {
  const fs::path folder = compile("one");
  std::vector<std::string> notes;
  CompiledModel model = valueOf(CompiledModel::load(
      folder, {.note = [&](const std::string& note) { notes.push_back(note); }}));
  for (const partita::Signature& signature :
       {model.signature(), valueOf(partita::readSignature(folder))}) {
    EXPECT_EQ(signature.devices, 1);
    EXPECT_TRUE(signature.takesAnyRows);
    EXPECT_THAT(signature.inputs,
                ElementsAre(testing::FieldsAre("ids", partita::ElementType::I64, Sizes{2}, false)));
    EXPECT_THAT(signature.outputs,
                ElementsAre(testing::FieldsAre("y", partita::ElementType::F32, Sizes{2}, false)));
  }

  const Sizes ids = {0, 2}, outside = {0, 3};
  const std::pair<const char*, std::vector<partita::TensorView>> faults[] = {
      {"input ids of shape [2] is missing", {}},
      {"has shape [1, 2]", {viewOf("ids", {1, 2}, ids)}},
      {"takes 24 bytes, but 16", {viewOf("ids", {3}, ids)}},
      {"[-2] is no shape", {viewOf("ids", {-2}, ids)}},
      {"is no shape", {viewOf("ids", {INT64_MAX / 2}, ids)}},
      {"99 is no element type", {{"ids", static_cast<partita::ElementType>(99)}}},
      {"ids is given twice", {viewOf("ids", {2}, ids), viewOf("ids", {2}, ids)}},
      {"the index 3 from input ids", {viewOf("ids", {2}, outside)}}};
  for (const auto& [message, inputs] : faults) {
    EXPECT_THAT(model.run(inputs), FailsEverywhereWith(message));
    EXPECT_THAT(lookUp(model, {2, 0, 1}), ElementsAre(65, 21, 43));
    EXPECT_THAT(partita::run(folder, inputs), IsRefusedWith(message));
  }
  EXPECT_TRUE(model.run({viewOf("ids", {2}, ids), viewOf("spare", {2}, ids)}).ok());
  EXPECT_THAT(notes, ElementsAre(HasSubstr("ignoring spare")));
  EXPECT_THAT(lookUp(model, {}), testing::IsEmpty());

  EXPECT_THAT(CompiledModel::load(folder, {.communicator = MPI_COMM_WORLD}),
              FailsEverywhereWith("MPI_Init"));
  EXPECT_THAT(CompiledModel::load(folder, {.checkpoint = "nowhere"}),
              FailsEverywhereWith("nowhere"));
  EXPECT_THAT(CompiledModel::load(folder, {.checkpoint = ""}), FailsEverywhereWith("is empty"));
  int hasBegun = 1;
  MPI_Initialized(&hasBegun);
  EXPECT_FALSE(hasBegun);

  // What a later release's caller may ask for.
  partita::v1::detail::Connection connection(folder, {});
  EXPECT_THAT(connection.call({"dance"}), FailsEverywhereWith("has no call dance"));
  EXPECT_THAT(connection.call({"load", {{"tempo", "1"}}}),
              FailsEverywhereWith("has no option tempo"));
  EXPECT_THAT(connection.call({"run"}), FailsEverywhereWith("is not open"));

  partita::writeFileAtomically(folder / "program.json", "{}");
  EXPECT_THAT(CompiledModel::load(folder), FailsEverywhereWith("program.json"));
}

TEST_F(Embedding, WhatIsNoCompiledFolderIsAFailure) {
  EXPECT_THAT(CompiledModel::load(scratch.path()), FailsEverywhereWith("is not a compiled folder"));
  partita::writeFileAtomically(scratch.path() / "program.json", "");
  EXPECT_THAT(partita::readSignature(scratch.path()), FailsEverywhereWith("is not built"));
  partita::writeFileAtomically(scratch.path() / "libpartita_model.so", "not a library");
  const auto model = CompiledModel::load(scratch.path());
  ASSERT_FALSE(model.ok());
  EXPECT_THAT(model.failure().message, HasSubstr("libpartita_model.so: cannot be loaded"));
}

// The two have the same path and the same program.json, and differ only in their code.
TEST_F(Embedding, AFolderCompiledAgainLoadsBesideItsFormerSelf) {
  CompiledModel former = valueOf(CompiledModel::load(compile("model")));
  CompiledModel latter =
      valueOf(CompiledModel::load(compile("model", {}, partita::Function::Negate)));
  EXPECT_THAT(lookUp(latter, {0, 1}), ElementsAre(-21, -43));
  EXPECT_THAT(lookUp(former, {0, 1}), ElementsAre(21, 43));
}

TEST_F(Embedding, RanksRunOnTheCallersCommunicators) {
  const fs::path folder = compile("two", split);
  EXPECT_EQ(valueOf(partita::readSignature(folder)).devices, 2);
  EXPECT_THAT(CompiledModel::load(folder), FailsEverywhereWith("compiled for 2 devices"));
  std::vector<std::string> words = partita::mpirun(5, scratch.path());
  words.insert(words.end(), {API_RANKS, folder});
  call(words);
}

TEST_F(Embedding, ACheckpointOfAnotherLayoutReplacesTheWeights) {
  partita::PlanOptions options = split;
  options.training = {.optimizer = partita::Optimizer::Sgd, .freeze = {"table"}};
  const fs::path trainer = compile("trainer", options), folder = compile("one");
  EXPECT_THAT(partita::run(trainer, {}), IsRefusedWith("train"));

  // Both errors are 1, so the gradient of w is the sum of the two rows: [4, 6].
  const Sizes ids = {0, 1};
  const Floats labels = {20, 42};
  const auto stored = [](const partita::TensorView& view, partita::DType type) {
    return partita::HostTensor{view.name, type, view.shape, {view.bytes.begin(), view.bytes.end()}};
  };
  partita::writeTensors(scratch.path() / "data.safetensors",
                        {stored(viewOf("ids", {2}, ids), partita::DType::I64),
                         stored(viewOf("labels", {2}, labels), partita::DType::F32)});
  call({trainer / "program", "train", "--data", "data.safetensors", "--steps", "1", "--lr", "0.5",
        "--save", "trained"});

  const fs::path checkpoint = scratch.path() / "trained";
  CompiledModel model = valueOf(CompiledModel::load(folder, {.checkpoint = checkpoint}));
  EXPECT_THAT(lookUp(model, ids), ElementsAre(13, 25));
  expectClose(
      valueOf(partita::run(folder, {viewOf("ids", {2}, ids)}, {.checkpoint = checkpoint}))[0], {2},
      {13, 25});
}

TEST_F(Embedding, AStepWithNoOptimizerGivesItsGradients) {
  const partita::TrainingJob job = {.optimizer = partita::Optimizer::None};
  CompiledModel model = valueOf(CompiledModel::load(compile("step", {.training = job})));
  const auto namesOf = [](const auto& tensors) {
    std::vector<std::string> names;
    names.reserve(tensors.size());
    for (const auto& tensor : tensors) names.push_back(tensor.name);
    return names;
  };
  EXPECT_THAT(namesOf(model.signature().inputs), testing::UnorderedElementsAre("ids", "labels"));
  const Sizes ids = {0, 1};
  const Floats labels = {20, 42};
  for (int turn = 0; turn < 2; ++turn) {
    const auto outputs =
        valueOf(model.run({viewOf("ids", {2}, ids), viewOf("labels", {2}, labels)}));
    EXPECT_EQ(namesOf(outputs), namesOf(model.signature().outputs));
    expectClose(named(outputs, "loss"), {}, {1});
    expectClose(named(outputs, "gradient/w"), {2}, {4, 6});
    expectClose(named(outputs, "gradient/table"), {3, 2}, {1, 10, 1, 10, 0, 0});
  }
}

}  // namespace
}  // namespace api_test
