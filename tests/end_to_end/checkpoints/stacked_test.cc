// A parameter that is many tensors on disk, from its files through training to its export.

#include <nlohmann/json.hpp>

#include "base/tensors/tensor_file.h"
#include "tests/base/checkpoints/samples.h"
#include "tests/base/tensors/tensors.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Json = nlohmann::json;

constexpr const char* kName = "e.{0..2}.{gate,up}.w";

class StackedParameter : public CommandTest {
 protected:
  // Member m holds 8m + 1, 8m + 2, ... The files have them backwards and in turn, with gaps.
  StackedParameter() {
    std::vector<float> files[2];
    std::string later;
    for (int member = 5; member >= 0; --member) {
      std::vector<float>& file = files[member % 2];
      file.push_back(-1);
      const std::string place = concat("[\"part", member % 2, "\", ", 4 * file.size(), "]");
      if (member > 0) later.insert(0, place + (later.empty() ? "" : ", "));
      for (int at = 1; at <= 8; ++at) file.push_back(static_cast<float>(8 * member + at));
    }
    write("part0", bytesOf(files[0]));
    write("part1", bytesOf(files[1]));
    writeModel(later);
  }

  void writeModel(const std::string& laterMembers) const {
    write("model.mlir", concat(R"(module { func.func @step() {
      %x = partita.input "x" {shape = array<i64: 4, 4>, file_type = "f32"} : tensor<4x4xf32>
      %w = partita.parameter ")",
                               kName, R"(" {shape = array<i64: 3, 2, 2, 4>, file_type = "f32",
          file = "part0", offset = 76, partita.stacked = [)",
                               laterMembers, R"(]} : tensor<3x2x2x4xf32>
      %y = partita.dot "ab,cdeb->acde" (%x, %w) {partita.name = "product"}
          : (tensor<4x4xf32>, tensor<3x2x2x4xf32>) -> tensor<4x3x2x2xf32>
      partita.output "y" = %y {shape = array<i64: 4, 3, 2, 2>, file_type = "f32"} : tensor<4x3x2x2xf32>
      return
    }})"));
  }

  static Words job(const std::string& command, const std::string& devices) {
    return {command,   "model.mlir", "--devices", devices,       "--target", "cpu",
            "--train", "--loss",     "mse",       "--optimizer", "sgd"};
  }

  void expectExport(const std::string& checkpoint, double factor) const {
    succeed({"checkpoint", "export", checkpoint, "-o", "exported"});
    const std::vector<HostTensor> tensors = readTensors(at("exported/model.safetensors"));
    const Words names = {"e.0.gate.w", "e.0.up.w",   "e.1.gate.w",
                         "e.1.up.w",   "e.2.gate.w", "e.2.up.w"};
    ASSERT_EQ(tensors.size(), names.size());
    for (const HostTensor& tensor : tensors) {
      const auto member = std::ranges::find(names, tensor.name) - names.begin();
      ASSERT_EQ(tensor.shape, (Shape{2, 4})) << tensor.name;
      auto value = static_cast<double>(8 * member);
      for (const double have : toDoubles(tensor)) EXPECT_NEAR(have, ++value * factor, 1e-4);
    }
  }
};

// The input is the identity and the labels are 0, so a step at the rate 6 takes off 6 * 2 / 48.
TEST_F(StackedParameter, IsTrainedInSlicesAndExportedAsItsMembers) {
  succeed(job("compile", "4") + Words{"-o", "out", "--shard", "product=((1,1),(2,1,2,1))"});
  const std::vector<float> identity = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
  writeTensors(at("data.safetensors"),
               {{"x", DType::F32, {4, 4}, bytesAs(DType::F32, identity)},
                {"labels", DType::F32, {4, 3, 2, 2}, bytesAs(DType::F32, std::vector<float>(48))}});
  const Words train = {"train", "out", "--data", "data.safetensors", "--epochs", "2"};
  const Words first = train + Words{"--steps", "1", "--lr", "6", "--weight-decay", "0.1"};
  expectRefusal(first + Words{"--no-decay", "*up*"}, {"--no-decay", "e.0.up.w", kName});
  succeed(first + Words{"--no-decay", "e.?.gate.w", "e.?.up.w", "--save", "one"});
  expectExport("one", 0.75);

  succeed(job("plan", "3") + Words{"--shard", "product=((1,3),(1,1,1,3))", "--save-strategy", "s"});
  succeed({"checkpoint", "convert", "one", "--to", "s", "-o", "converted"});
  const Json shown = Json::parse(succeed({"checkpoint", "show", "converted", "--json"}).out);
  EXPECT_EQ(shown["format_version"], 2);
  EXPECT_EQ(shown["tensors"][0]["stacked"], true);
  succeed(train + Words{"--steps", "2", "--resume", "converted", "--save", "two"});
  expectExport("two", 0.75 * 0.75);
}

TEST_F(StackedParameter, IsFrozenWhollyOrNotAtAll) {
  const Words plan = job("plan", "1");
  expectRefusal(plan + Words{"--freeze", "e.1.*"}, {"--freeze", "e.1.gate.w", kName});
  expectRefusal(plan + Words{"--trainable", "*gate*"}, {"--trainable", "e.0.up.w"});
  expectRefusal(plan + Words{"--freeze", "e.3.*"}, {"matches no parameter"});
  expectRefusal(plan + Words{"--freeze", "e.?.gate.w", "--freeze", "e.?.up.w"}, {"frozen"});
  succeed(plan + Words{"--trainable", "e.[0-2].*"});
}

TEST_F(StackedParameter, NeedsAWholePlaceForEachMember) {
  const Words compile = job("compile", "1") + Words{"-o", "out", "--no-build"};
  write("part1", readFile(at("part1")).substr(0, 100));
  expectRefusal(compile, {"part1", "cut off", kName});
  writeModel(R"(["part0", 4])");
  expectRefusal(compile, {"partita.stacked", "5 tensors"});
}

}  // namespace
}  // namespace partita::testing
