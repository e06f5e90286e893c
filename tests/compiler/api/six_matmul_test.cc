// A plan is saved, and loaded into an edited network whose ops carry strategies of their own.

#include "onnx/onnx_pb.h"

#include "base/tensors/tensor_file.h"
#include "tests/compiler/api/support.h"

namespace api_test {
namespace {

using partita::Strategy;
using Source = partita::OpPlan::Source;

struct Matrix {
  int64_t rows = 0, columns = 0;
  Doubles values = Doubles(rows * columns);

  double& at(int64_t row, int64_t column) { return values[row * columns + column]; }
};

Matrix transposed(Matrix matrix) {
  Matrix result = {matrix.columns, matrix.rows};
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      result.at(column, row) = matrix.at(row, column);
    }
  }
  return result;
}

Matrix product(Matrix lhs, Matrix rhs) {
  Matrix result = {lhs.rows, rhs.columns};
  for (int64_t row = 0; row < lhs.rows; ++row) {
    for (int64_t inner = 0; inner < lhs.columns; ++inner) {
      for (int64_t column = 0; column < rhs.columns; ++column) {
        result.at(row, column) += lhs.at(row, inner) * rhs.at(inner, column);
      }
    }
  }
  return result;
}

// Each op takes the result so far, from x1 on, and one more tensor.
struct Link {
  std::string op, operand;
  Strategy strategy;
};

std::vector<Link> originalLinks() {
  return {{"matmul1", "weight1", {{8, 1}, {1, 1}}}, {"matmul2", "weight2", {{1, 8}, {8, 1}}},
          {"matmul3", "weight3", {{2, 2}, {2, 2}}}, {"matmul4", "weight4", {{1, 1}, {1, 8}}},
          {"matmul5", "weight5", {{4, 2}, {2, 1}}}, {"add", "weight6", {}},
          {"matmul6", "x6", {{4, 1}, {1, 2}}}};
}

std::vector<Link> editedLinks() {
  return {{"matmul1", "weight1", {{2, 4}, {4, 1}}},
          {"matmul3", "weight3", {{1, 2}, {2, 4}}},
          {"matmul4", "weight4", {{2, 4}, {4, 1}}},
          {"matmul5", "weight5", {{1, 4}, {4, 2}}},
          {"add", "weight6", {}},
          {"matmul6", "x6", {{1, 2}, {2, 4}}},
          {"matmul7", "x7", {{2, 1}, {1, 4}}}};
}

class Network {
 public:
  Network(const std::string& name, std::vector<Link> links)
      : folder_(fs::path(PARTITA_SOURCE_DIR "/tests/cases") / name), links_(std::move(links)) {
    for (partita::HostTensor& input : partita::readTensors(folder_ / "inputs.safetensors")) {
      tensors_[input.name] = {input.name, partita::ElementType::F32, input.shape, input.bytes};
      inputs_.push_back(tensors_[input.name].view());
    }
    onnx::ModelProto file;
    file.ParseFromString(partita::readFile(folder_ / "model.onnx"));
    for (const onnx::TensorProto& weight : file.graph().initializer()) {
      const auto bytes = std::as_bytes(std::span(weight.raw_data()));
      tensors_[weight.name()] = {weight.name(),
                                 partita::ElementType::F32,
                                 {weight.dims().begin(), weight.dims().end()},
                                 {bytes.begin(), bytes.end()}};
    }
  }

  partita::Model build(bool withStrategies) const {
    partita::Model model;
    const auto source = [&](const std::string& name) {
      const partita::Tensor& tensor = tensors_.at(name);
      return name[0] == 'x' ? model.input(name, tensor.shape) : model.parameter(tensor.view());
    };
    partita::Value h = source("x1");
    for (const Link& link : links_) {
      const partita::Value operand = source(link.operand);
      h = link.op == "add" ? model.add(link.op, h, operand) : model.matmul(link.op, h, operand);
      if (withStrategies && link.op != "add") h.shard(link.strategy);
    }
    model.output("out", h);
    return model;
  }

  partita::Model import() const {
    partita::Model model = valueOf(partita::Model::import(folder_ / "model.onnx"));
    for (const Link& link : links_) {
      if (link.op != "add") model.shard(link.op, link.strategy);
    }
    return model;
  }

  void expectOutput(const fs::path& compiled) const {
    const partita::HostTensor expected = partita::readTensors(folder_ / "expected.safetensors")[0];
    const std::vector<partita::Tensor> outputs = valueOf(partita::run(compiled, inputs_));
    ASSERT_EQ(outputs.size(), 1);
    expectClose(named(outputs, "out"), expected.shape, partita::toDoubles(expected));
  }

  void expectGradients(const fs::path& compiled) const {
    const Floats labels = draw(int64_t{32} * 32, 1);
    std::vector<partita::TensorView> inputs = inputs_;
    inputs.push_back(partita::viewOf("labels", {32, 32}, labels));
    const std::vector<partita::Tensor> outputs = valueOf(partita::run(compiled, inputs));
    EXPECT_EQ(outputs.size(), 1 + tensors_.size());
    const auto expectGradient = [&](const std::string& name, const Matrix& gradient) {
      expectClose(named(outputs, "gradient/" + name), tensors_.at(name).shape, gradient.values);
    };

    std::vector<Matrix> results = forward();
    Matrix gradient = results.back();
    double loss = 0;
    for (size_t at = 0; at < labels.size(); ++at) {
      const double error = gradient.values[at] - labels[at];
      loss += error * error / labels.size();
      gradient.values[at] = 2 * error / labels.size();
    }
    expectClose(named(outputs, "loss"), {}, {loss});
    for (size_t at = links_.size(); at-- > 0;) {
      const Link& link = links_[at];
      if (link.op == "add") {
        expectGradient(link.operand, gradient);
        continue;
      }
      expectGradient(link.operand, product(transposed(results[at]), gradient));
      gradient = product(gradient, transposed(matrix(link.operand)));
    }
    expectGradient("x1", gradient);
  }

 private:
  Matrix matrix(const std::string& name) const {
    const partita::Tensor& tensor = tensors_.at(name);
    const std::span<const float> values = tensor.values<float>();
    return {tensor.shape[0], tensor.shape[1], {values.begin(), values.end()}};
  }

  // x1, then each op's result.
  std::vector<Matrix> forward() const {
    std::vector<Matrix> results = {matrix("x1")};
    for (const Link& link : links_) {
      Matrix next = matrix(link.operand);
      if (link.op == "add") {
        std::ranges::transform(next.values, results.back().values, next.values.begin(),
                               std::plus());
      } else {
        next = product(results.back(), next);
      }
      results.push_back(std::move(next));
    }
    return results;
  }

  fs::path folder_;
  std::vector<Link> links_;
  std::map<std::string, partita::Tensor> tensors_;
  std::vector<partita::TensorView> inputs_;
};

const partita::OpPlan& opOf(const partita::Plan& plan, const std::string& name) {
  const auto found = std::ranges::find(plan.ops(), name, &partita::OpPlan::name);
  if (found == plan.ops().end()) throw std::runtime_error("the plan has no " + name);
  return *found;
}

// The parameter says whether the step is for training.
class SixMatMul : public testing::TestWithParam<bool> {
 protected:
  partita::Plan planOf(const partita::Model& model, partita::PlanOptions options) const {
    if (GetParam()) options.training = {.optimizer = partita::Optimizer::None};
    return valueOf(partita::plan(model, options));
  }
  partita::Plan savePinned() const {
    // A training plan's memory is its target's, so compiling it for another would change the file.
    const char* cluster = GetParam() ? "cpu" : "h100";
    return saved(planOf(original.build(true),
                        {.devices = 8, .cluster = cluster, .mode = partita::Mode::SemiAuto}));
  }
  // So small a network would otherwise run whole on every device.
  partita::Plan saveSearched() const {
    const partita::Model model = original.build(false);
    const int64_t whole = planOf(model, {.devices = 1, .cluster = "cpu"}).peakBytes();
    constexpr int64_t kHalfOfTheWeights = 69'632;
    return saved(
        planOf(model, {.devices = 8, .cluster = "cpu", .memoryLimit = whole - kHalfOfTheWeights}));
  }
  partita::Plan saved(const partita::Plan& plan) const {
    require(plan.save(file));
    return plan;
  }

  // The folder holds the very plan that was compiled.
  void expectValues(const Network& network, const partita::Plan& plan) const {
    const fs::path folder = scratch.path() / "compiled";
    require(partita::compile(plan, folder, {.target = partita::Target::Cpu}));
    require(plan.save(scratch.path() / "given.strategy"));
    EXPECT_TRUE(partita::readFile(folder / "plan.strategy") ==
                partita::readFile(scratch.path() / "given.strategy"));
    if (GetParam()) return network.expectGradients(folder);
    network.expectOutput(folder);
  }

  static void expectKept(const partita::Plan& first, const partita::Plan& loaded) {
    EXPECT_EQ(loaded.devices(), 8);
    for (const Link& link : editedLinks()) {
      SCOPED_TRACE(link.op);
      const bool isNew = link.op == "matmul7";
      EXPECT_EQ(opOf(loaded, link.op).source, isNew ? Source::User : Source::Checkpoint);
      EXPECT_EQ(opOf(loaded, link.op).strategy,
                isNew ? link.strategy : opOf(first, link.op).strategy);
    }
    EXPECT_THAT(loaded.notes(), testing::Contains(testing::ContainsRegex("Dropped.*matmul2")));
  }

  const Network original = {"six_matmul", originalLinks()};
  const Network edited = {"six_matmul_edited", editedLinks()};
  const partita::TemporaryFolder scratch;
  const fs::path file = scratch.path() / "six.strategy";
};

TEST_P(SixMatMul, PinnedPlanIsSaved) {
  const partita::Plan plan = savePinned();
  for (const Link& link : originalLinks()) {
    const partita::OpPlan& op = opOf(plan, link.op);
    const Strategy rows = {{8, 1}, {8, 1}};
    EXPECT_EQ(op.strategy, link.op == "add" ? rows : link.strategy) << link.op;
    EXPECT_EQ(op.source, link.op == "add" ? Source::Default : Source::User) << link.op;
  }
  const auto weight =
      std::ranges::find(plan.parameters(), "weight2", &partita::ParameterPlan::name);
  ASSERT_NE(weight, plan.parameters().end());
  EXPECT_EQ(weight->shape, (Sizes{64, 64}));
  EXPECT_EQ(weight->slices, (Sizes{8, 1}));
  EXPECT_GT(plan.stepSeconds(), 0);
  expectValues(original, plan);
}

TEST_P(SixMatMul, PinnedPlanLoadsIntoTheEditedNetwork) {
  const partita::Plan first = savePinned();
  const partita::Plan loaded = planOf(edited.build(true), {.loadStrategy = file});
  expectKept(first, loaded);
  expectValues(edited, loaded);
}

TEST_P(SixMatMul, SearchedPlanIsSaved) {
  const partita::Plan plan = saveSearched();
  EXPECT_THAT(plan.ops(), testing::Each(testing::Field(&partita::OpPlan::source, Source::Search)));
  EXPECT_THAT(plan.collectives(), testing::Not(testing::IsEmpty()));
  expectValues(original, plan);
}

TEST_P(SixMatMul, SearchedPlanLoadsIntoTheEditedNetwork) {
  const partita::Plan first = saveSearched();
  const partita::Plan loaded = planOf(edited.build(true), {.loadStrategy = file});
  expectKept(first, loaded);
  expectValues(edited, loaded);
}

TEST_P(SixMatMul, StrategiesSetOnAnImportedModelYieldToALoadedPlan) {
  const partita::Plan first = savePinned();
  const partita::Plan loaded = planOf(edited.import(), {.loadStrategy = file});
  expectKept(first, loaded);
  if (!GetParam()) expectValues(edited, loaded);
}

TEST_P(SixMatMul, OptionsOverrideALoadedPlan) {
  savePinned();
  const Strategy columns = {{1, 1}, {1, 8}};
  const partita::Plan plan =
      planOf(edited.build(true), {.shards = {{"weight3", columns}}, .loadStrategy = file});
  EXPECT_EQ(opOf(plan, "matmul3").strategy, columns);
  EXPECT_EQ(opOf(plan, "matmul3").source, Source::User);
}

INSTANTIATE_TEST_SUITE_P(Api, SixMatMul, testing::Bool(),
                         [](const auto& info) { return info.param ? "Gradients" : "Outputs"; });

}  // namespace
}  // namespace api_test
