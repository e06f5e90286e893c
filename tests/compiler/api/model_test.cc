#include <numbers>

#include "tests/compiler/api/support.h"

namespace api_test {
namespace {

using partita::Function;
using partita::Model;
using partita::Value;
using partita::viewOf;
using testing::HasSubstr;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

constexpr std::pair<Function, double (*)(double)> kFunctions[] = {
    {Function::Relu, [](double x) { return std::max(x, 0.0); }},
    {Function::Gelu, [](double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); }},
    {Function::GeluTanh,
     [](double x) {
       return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
     }},
    {Function::Silu, [](double x) { return x * sigmoid(x); }},
    {Function::Sigmoid, sigmoid},
    {Function::Tanh, [](double x) { return std::tanh(x); }},
    {Function::Exp, [](double x) { return std::exp(x); }},
    {Function::Negate, [](double x) { return -x; }}};

TEST(Model, OpsMeanWhatNumPysDo) {
  const Floats xs = {1, -2, 3, -4, 5, 6}, ws = {2, 4, 8}, bs = {1, 0, -1};
  const std::vector<int32_t> ids = {1, 1, 0};
  const bool keeps[] = {false, true};
  Model model;
  const Value x = model.input("x", {2, 3});
  const Value w = model.parameter(viewOf("w", {3}, ws)), b = model.parameter(viewOf("b", {3}, bs));
  std::map<std::string, std::pair<Sizes, Doubles>> expected;
  const auto expect = [&](const Value& value, const Sizes& shape, const Doubles& values) {
    EXPECT_EQ(value.shape(), shape);
    const std::string name = "output" + std::to_string(expected.size());
    model.output(name, value);
    expected[name] = {shape, values};
  };
  const auto each = [&](const auto& function) {
    Doubles values;
    for (size_t at = 0; at < xs.size(); ++at) values.push_back(function(xs[at], at / 3, at % 3));
    return values;
  };

  for (const auto& [function, meaning] : kFunctions) {
    expect(model.apply("f" + std::to_string(expected.size()), function, x), {2, 3},
           each([&](double value, int, int) { return meaning(value); }));
  }
  expect(model.apply("log", Function::Log, w), {3}, {std::log(2), std::log(4), std::log(8)});
  expect(model.apply("sqrt", Function::Sqrt, w), {3}, {std::sqrt(2), 2, std::sqrt(8)});
  expect(model.add("add", x, w), {2, 3}, {3, 2, 11, -2, 9, 14});
  expect(model.subtract("subtract", x, model.scalar(1)), {2, 3}, {0, -3, 2, -5, 4, 5});
  expect(model.multiply("multiply", x, w), {2, 3}, {2, -8, 24, -8, 20, 48});
  expect(model.divide("divide", x, w), {2, 3}, {0.5, -0.5, 0.375, -2, 1.25, 0.75});
  expect(model.matmul("matmul", x, w).shard({{1, 2}, {2}}), {2}, {18, 60});
  expect(model.einsum("einsum", "ik,jk->ji", x, x), {2, 2}, {14, 4, 4, 77});
  expect(model.sum("sum", x, {0}), {3}, {-3, 3, 9});
  expect(model.mean("mean", x, {-1}).shard({{1, 2}}), {2}, {2.0 / 3, 7.0 / 3});
  const double totals[] = {std::exp(1) + std::exp(-2) + std::exp(3),
                           std::exp(-4) + std::exp(5) + std::exp(6)};
  expect(model.softmax("softmax", x).shard({{1, 2}}), {2, 3},
         each([&](double value, int row, int) { return std::exp(value) / totals[row]; }));
  const double means[] = {2.0 / 3, 7.0 / 3}, squares[] = {14.0 / 3, 77.0 / 3};
  expect(model.layerNorm("layerNorm", x, w, b, 0.5), {2, 3},
         each([&](double value, int row, int at) {
           const double variance = squares[row] - means[row] * means[row];
           return (value - means[row]) / std::sqrt(variance + 0.5) * ws[at] + bs[at];
         }));
  expect(model.rmsNorm("rmsNorm", x, w, 0.5), {2, 3}, each([&](double value, int row, int at) {
           return value / std::sqrt(squares[row] + 0.5) * ws[at];
         }));
  expect(model.embedding("embedding", x, model.input("ids", {3}, partita::ElementType::I64)),
         {3, 3}, {-4, 5, 6, -4, 5, 6, 1, -2, 3});
  expect(model.dropout("dropout", x, 0.5).shard({{1, 2}}), {2, 3}, {1, -2, 3, -4, 5, 6});
  expect(model.reshape("same", x, {2, 3}).shard({{1, 2}}), {2, 3}, {1, -2, 3, -4, 5, 6});
  expect(model.transpose("transpose", x, {1, 0}).shard({{1, 2}}), {3, 2}, {1, -4, -2, 5, 3, 6});
  expect(model.slice("slice", x, -1, 1, 2), {2, 2}, {-2, 3, 5, 6});
  expect(model.concatenate("concatenate", {w, b}, 0), {6}, {2, 4, 8, 1, 0, -1});
  expect(model.add("ones", w, model.parameter("one", {3}, {partita::Initializer::Kind::Ones})), {3},
         {3, 5, 9});

  // The second query's scores are 4 and 77, before the scale.
  const Value heads = model.reshape("heads", x, {1, 1, 2, 3});
  const double first = sigmoid((4 - 77) * 0.01);
  expect(model.attention("causal", heads, heads, heads, {.causal = true, .scale = 0.01}),
         {1, 1, 2, 3}, {1, -2, 3, -4 + 5 * first, 5 - 7 * first, 6 - 3 * first});
  const double own = sigmoid((14 - 4) / std::sqrt(3));
  expect(model.attention("plain", heads, heads, heads), {1, 1, 2, 3},
         {-4 + 5 * own, 5 - 7 * own, 6 - 3 * own, -4, 5, 6});
  const Value mask = model.input("keeps", {2}, partita::ElementType::Bool);
  expect(model.attention("masked", heads, heads, heads, {.mask = mask}), {1, 1, 2, 3},
         {-4, 5, 6, -4, 5, 6});

  // Through files, which must then be all that the model needs.
  const partita::TemporaryFolder scratch;
  require(model.save(scratch.path() / "ops.mlir"));
  const partita::Plan plan = valueOf(partita::plan(
      valueOf(Model::import(scratch.path() / "ops.mlir")), {.devices = 2, .cluster = "cpu"}));
  std::vector<std::string> pinned;
  for (const partita::OpPlan& op : plan.ops()) {
    if (op.source != partita::OpPlan::Source::User) continue;
    pinned.push_back(op.name);
    EXPECT_EQ(op.strategy[0], (Sizes{1, 2})) << op.name;
  }
  EXPECT_THAT(pinned, testing::UnorderedElementsAre("matmul", "mean", "softmax", "dropout", "same",
                                                    "transpose"));
  require(partita::compile(plan, scratch.path() / "compiled"));
  const auto outputs = valueOf(partita::run(
      scratch.path() / "compiled",
      {viewOf("x", {2, 3}, xs), viewOf("ids", {3}, ids), viewOf("keeps", {2}, keeps)}));
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t at = 0; at < outputs.size(); ++at) {
    const auto& [shape, values] = expected.at("output" + std::to_string(at));
    expectClose(outputs[at], shape, values);
  }
}

Model dense() {
  Model model;
  const Value x = model.input("x", {8, 4});
  model.output("y", model.matmul("dense", x, model.parameter(viewOf("w", {4, 2}, draw(8, 1)))));
  return model;
}

TEST(Model, PrintedTextKeepsStrategiesAndAsksForWeights) {
  Model model = dense();
  model.shard("w", {{1, 2}, {2, 1}});
  const partita::TemporaryFolder scratch;
  partita::writeFileAtomically(scratch.path() / "m.mlir", valueOf(model.toMlir()));
  const partita::Plan plan = valueOf(partita::plan(
      valueOf(Model::import(scratch.path() / "m.mlir")), {.devices = 2, .cluster = "cpu"}));
  ASSERT_EQ(plan.ops().size(), 1);
  EXPECT_EQ(plan.ops()[0].strategy, (partita::Strategy{{1, 2}, {2, 1}}));
  const fs::path folder = scratch.path() / "compiled";
  EXPECT_THAT(partita::compile(plan, folder), IsRefusedWith("has no weights for w"));
  require(partita::compile(plan, folder, {.randomWeights = 1, .build = false}));
  EXPECT_THAT(partita::run(folder, {}), IsRefusedWith("is not built"));
}

TEST(Model, APlanKeepsTheModelAsItWas) {
  const partita::TemporaryFolder scratch;
  std::optional<Model> model = dense();
  const partita::Plan plan = valueOf(partita::plan(*model, {.cluster = "cpu"}));
  model->output("later", model->input("another", {2}));
  model.reset();
  require(partita::compile(plan, scratch.path() / "compiled", {.build = false}));
  const std::string manifest = partita::readFile(scratch.path() / "compiled/program.json");
  EXPECT_THAT(manifest, HasSubstr("\"y\""));
  EXPECT_THAT(manifest, testing::Not(HasSubstr("\"later\"")));
}

TEST(Model, PlanningAndWritingAFolderNeedNoTemporaryFiles) {
  const partita::TemporaryFolder scratch;
  const Floats values = {1.5, -2, 3};
  Model model;
  model.output("y",
               model.add("sum", model.input("x", {3}), model.parameter(viewOf("b", {3}, values))));
  const std::string usual = fs::temp_directory_path();
  setenv("TMPDIR", (scratch.path() / "absent").c_str(), 1);
  const absl::StatusOr<partita::Plan> plan = partita::plan(model, {.cluster = "cpu"});
  const absl::Status status =
      plan.ok() ? partita::compile(*plan, scratch.path() / "out", {.build = false}) : plan.status();
  setenv("TMPDIR", usual.c_str(), 1);
  require(status);
  const std::string stored =
      partita::readFile(fs::directory_iterator(scratch.path() / "out/weights")->path());
  EXPECT_EQ(stored, std::string(reinterpret_cast<const char*>(values.data()), 3 * sizeof(float)));
}

TEST(Model, AFileThatHasChangedIsReadAgainForAPlanAndRefusedForAnOldOne) {
  const partita::TemporaryFolder scratch;
  const fs::path file = scratch.path() / "m.mlir";
  const auto saveWith = [&](const std::string& op) {
    Model model;
    model.output("y", model.apply(op, Function::Tanh, model.input("x", {2})));
    require(model.save(file));
  };
  saveWith("old");
  const Model model = valueOf(Model::import(file));
  const partita::Plan stale = valueOf(partita::plan(model, {.cluster = "cpu"}));
  saveWith("old");
  require(partita::compile(stale, scratch.path() / "same", {.build = false}));
  saveWith("newer");
  EXPECT_THAT(partita::compile(stale, scratch.path() / "out"),
              IsRefusedWith("m.mlir: has changed"));
  EXPECT_EQ(valueOf(partita::plan(model)).ops().at(0).name, "newer");
}

TEST(Model, TheFirstFaultIsKeptAndNamed) {
  using Fault = void (*)(Model&, const Value&);
  const std::pair<const char*, Fault> faults[] = {
      {"p: cannot multiply the shapes [2, 3] and [2, 3]",
       [](Model& m, const Value& x) { m.matmul("p", x, x); }},
      {"input x: another input", [](Model& m, const Value&) { m.input("x", {1}); }},
      {"op a: another op", [](Model& m, const Value& x) { m.add("a", m.add("a", x, x), x); }},
      {"every op needs a name", [](Model& m, const Value& x) { m.softmax("", x); }},
      {"is not UTF-8", [](Model& m, const Value& x) { m.output("\xff", x); }},
      {"op s: is given an empty Value", [](Model& m, const Value&) { m.softmax("s", {}); }},
      {"a value of another model",
       [](Model& m, const Value&) { m.output("y", Model().input("x", {1})); }},
      {"input x: takes no strategy", [](Model&, const Value& x) { x.shard({{2, 1}}); }},
      {"has a count below 1", [](Model& m, const Value& x) { m.softmax("s", x).shard({{0, 1}}); }},
      {"[2, 0] is empty", [](Model& m, const Value&) { m.input("e", {2, 0}); }},
      {"too large", [](Model& m, const Value&) { m.parameter("w", {1LL << 40, 1LL << 40}); }},
      {"f32[2, 2] takes 16 bytes, but 12",
       [](Model& m, const Value&) { m.parameter(viewOf("w", {2, 2}, Floats(3))); }},
      {"no standard deviation",
       [](Model& m, const Value&) { m.parameter("w", {1}, {.deviation = -1}); }},
      {"is no equation", [](Model& m, const Value& x) { m.einsum("e", "ij,ij", x, x); }},
      {"e: ", [](Model& m, const Value& x) { m.einsum("e", "ij,ij->z", x, x); }},
      {"e: ", [](Model& m, const Value& x) { m.einsum("e", "ii,ij->j", x, x); }},
      {"in one operand only", [](Model& m, const Value& x) { m.einsum("e", "ij,kj->k", x, x); }},
      {"has no dimension 2", [](Model& m, const Value& x) { m.mean("m", x, {2}); }},
      {"r: ", [](Model& m, const Value& x) { m.reshape("r", x, {5}); }},
      {"[-1] is no shape", [](Model& m, const Value& x) { m.reshape("r", x, {-1}); }},
      {"s: ", [](Model& m, const Value& x) { m.slice("s", x, 1, 2, 2); }},
      {"s: ", [](Model& m, const Value& x) { m.slice("s", x, 1, -1, 1); }},
      {"s: ", [](Model& m, const Value& x) { m.slice("s", x, 1, INT64_MAX, 2); }},
      {"r: ", [](Model& m, const Value& x) { m.reshape("r", x, {1LL << 62, 4}); }},
      {"s: ", [](Model& m, const Value&) { m.softmax("s", m.scalar(1)); }},
      {"nan is no scale",
       [](Model& m, const Value&) {
         const Value q = m.input("q", {1, 1, 2, 2});
         m.attention("a", q, q, q, {.scale = NAN});
       }},
      {"nothing to join", [](Model& m, const Value&) { m.concatenate("c", {}, 0); }},
      {"e: ", [](Model& m, const Value& x) { m.embedding("e", x, x); }},
      {"the rate 1 ", [](Model& m, const Value& x) { m.dropout("d", x, 1); }},
      {"no query, key and value", [](Model& m, const Value& x) { m.attention("a", x, x, x); }}};
  for (const auto& [message, commit] : faults) {
    SCOPED_TRACE(message);
    Model model;
    const Value x = model.input("x", {2, 3});
    commit(model, x);
    const Value later = model.matmul("later", x, model.input("z", {7})).shard({{1}});
    model.output("out", later);
    EXPECT_THAT(later.shape(), testing::IsEmpty());
    EXPECT_THAT(model.status(), IsRefusedWith(message));
    EXPECT_THAT(partita::plan(model), IsRefusedWith(message));
    EXPECT_THAT(model.toMlir(), IsRefusedWith(message));
  }
}

TEST(Model, BadCallsComeBackAsStatuses) {
  const partita::TemporaryFolder scratch;
  const fs::path absent = scratch.path() / "absent";
  const Model model = dense();
  EXPECT_THAT(Model::import(absent / "m.onnx"), IsRefusedWith("m.onnx"));
  EXPECT_THAT(model.save(scratch.path() / "m.onnx"), IsRefusedWith("ends in .mlir"));
  EXPECT_THAT(partita::plan(Model()), IsRefusedWith("has no output"));
  EXPECT_THAT(partita::plan(model, {.devices = 0}), IsRefusedWith("--devices 0"));
  EXPECT_THAT(partita::plan(model, {.devices = INT64_MAX}), IsRefusedWith("devices"));
  EXPECT_THAT(partita::plan(model, {.cluster = "abacus"}), IsRefusedWith("abacus"));
  EXPECT_THAT(partita::plan(model, {.dtype = partita::ElementType::I8}), IsRefusedWith("i8"));
  EXPECT_THAT(partita::plan(model, {.loadStrategy = absent}), IsRefusedWith("absent"));
  EXPECT_THAT(partita::plan(model, {.devices = 8, .shards = {{"dense", {{2, 4}, {2, 2}}}}}),
              IsRefusedWith("dense=((2,4),(2,2))"));
  EXPECT_THAT(partita::plan(model, {.training = {{.freeze = {"v"}}}}), IsRefusedWith("--freeze v"));
  const partita::Plan plan = valueOf(partita::plan(model, {.cluster = "cpu"}));
  EXPECT_THAT(plan.save(absent / "p.strategy"), IsRefusedWith("p.strategy"));
  EXPECT_THAT(partita::run(absent, {}), IsRefusedWith("is not a compiled folder"));

  partita::writeFileAtomically(scratch.path() / "mine.txt", "");
  EXPECT_THAT(partita::compile(plan, scratch.path()), IsRefusedWith(scratch.path().string()));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);

  Model imported = valueOf(Model::import(PARTITA_SOURCE_DIR "/examples/mlp.mlir"));
  imported.input("more", {1});
  EXPECT_THAT(imported.status(), IsRefusedWith("takes strategies, but no ops"));
}

TEST(Model, AHuggingFaceFolderImportsWithItsDimensions) {
  const fs::path folder = PARTITA_SOURCE_DIR "/examples/tiny_llama";
  EXPECT_THAT(Model::import(folder), IsRefusedWith("batch"));
  Model model = valueOf(Model::import(folder, {.dims = {{"batch", 2}, {"seq", 8}}}));
  const partita::Strategy columns = {{1, 1, 1}, {2, 1}};
  model.shard("*.up_proj", columns);
  const partita::Plan plan = valueOf(partita::plan(model, {.devices = 2}));
  const auto op =
      std::ranges::find(plan.ops(), "model.layers.0.mlp.up_proj", &partita::OpPlan::name);
  ASSERT_NE(op, plan.ops().end());
  EXPECT_EQ(op->strategy, columns);
}

TEST(Model, APipelinedPlanCompilesAsItWasPlanned) {
  Model model;
  Value value = model.input("x", {2, 1});
  for (const std::string name : {"first", "second"}) {
    value = model.matmul(name, value, model.parameter(viewOf(name + ".weight", {1, 1}, Floats{3})));
  }
  model.output("y", value);
  const partita::Plan plan = valueOf(
      partita::plan(model, {.devices = 2, .cluster = "cpu", .pipeline = 2, .microbatches = 2}));
  EXPECT_EQ(Sizes({plan.devices(), plan.stages(), plan.virtualStages(), plan.microbatches()}),
            Sizes({2, 2, 1, 2}));
  const partita::TemporaryFolder scratch;
  ASSERT_EQ(partita::compile(plan, scratch.path()), absl::OkStatus());
  const Floats xs = {1, 2};
  const auto outputs = valueOf(partita::run(scratch.path(), {viewOf("x", {2, 1}, xs)}));
  const std::span<const float> ys = outputs.front().values<float>();
  EXPECT_EQ(Floats(ys.begin(), ys.end()), Floats({9, 18}));
  EXPECT_THAT(partita::plan(model, {.pipeline = 0}), IsRefusedWith("--pipeline 0"));
}

TEST(Model, ADecoderImportsForGenerationWithoutDimensions) {
  const Model model =
      valueOf(Model::import(PARTITA_SOURCE_DIR "/examples/tiny_llama", {.forGeneration = true}));
  const auto bytesFor = [&](int64_t tokens) {
    return valueOf(
               partita::plan(model, {.generation = {{.maxContext = 16, .kvCacheTokens = tokens}}}))
        .peakBytes();
  };
  EXPECT_LT(bytesFor(64), bytesFor(4096));
  EXPECT_THAT(partita::plan(model, {.training = partita::TrainingJob()}), IsRefusedWith("--train"));
}

}  // namespace
}  // namespace api_test
