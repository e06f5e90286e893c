// What a compiled folder takes from the model's files, and hands on to checkpoints and exports.

#include <nlohmann/json.hpp>

#include "base/checkpoints/config.h"
#include "tests/base/tensors/tensors.h"
#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;

class Folders : public CommandTest {
 protected:
  Folders() {
    for (const std::string name : {"config.json", "model.safetensors"}) {
      write("model/" + name, readFile(inCases("llama/hf/" + name)));
    }
  }
  static Words compiling(const std::string& model, const std::string& to) {
    return {"compile", model, "-o", to, "--target", "cpu", "--no-build"};
  }
  static Words training() { return textDims() + Words{"--train", "--loss", "causal-lm"}; }
  Words filesIn(const std::string& folder) const {
    Words names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(at(folder))) {
      if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(at(folder)));
    }
    return names;
  }
  std::string graphOf(const std::string& model, const Words& options = {}) const {
    succeed(compiling(model, "out") + Words{"--random-weights", "1"} + options);
    return readFile(at("out") / kGraphSummaryFile);
  }
  void writeEdited(const std::string& name, const std::string& source, const std::string& from,
                   const std::string& to) const {
    std::string text = readFile(source);
    write(name, text.replace(text.find(from), from.size(), to));
  }
};

TEST_F(Folders, WeightsAreApartFromTheModelsFile) {
  succeed(compiling("model", "out") + textDims());
  const std::string before = readFile(at("model/model.safetensors"));
  EXPECT_EQ(fs::hard_link_count(at("model/model.safetensors")), 1);
  std::ofstream(at("model/model.safetensors")) << "changed in place";
  EXPECT_TRUE(readFile(at("out/weights/0_model_safetensors")) == before);
  EXPECT_EQ(readFile(at("out/model/config.json")), readFile(at("model/config.json")));
}

TEST_F(Folders, AWriteThatFailsNamesItsCause) {
  const Words limited = {"bash", "-c", "ulimit -f 64; exec \"$@\"", "bash"};
  const Outcome outcome =
      Process(at(""), limited + commandLine(compiling("model", "out") + textDims())).wait();
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, mentions("model.safetensors", "File too large"));
  EXPECT_FALSE(exists(at("out")));
  fakeTool("cmake", "seq 99; echo 'ld: No space left on device'; exit 1");
  expectError(3, Words{"compile", "model", "-o", "out", "--target", "cpu"} + textDims(),
              {"No space left on device", "TMPDIR"});
}

TEST_F(Folders, AllButTheWeightsTravel) {
  Words kept = {"README.md",           "modules.json",     "1_Pooling/config.json",
                "2_Dense/config.json", "sparse_linear.pt", "2_Dense/model.safetensors",
                ".gitattributes",      "onnx/config.json", "additional_chat_templates/a.jinja"};
  for (const std::string& name : kept + Words{"pytorch_model.bin", "pytorch_model.bin.index.json",
                                              "onnx/model.onnx", "original/consolidated.00.pth",
                                              ".git/config", ".env", "ckpt/checkpoint.json"}) {
    write("model/" + name, "{}");
  }
  write("model/logo.png", "version https://git-lfs.github.com/spec/v1\n");
  write("blobs/0a", "licence");
  write("secret", "key");
  fs::create_symlink("../blobs/0a", at("model/LICENSE"));
  fs::create_symlink("../secret", at("model/notes.txt"));
  fs::create_directory_symlink(".", at("model/again"));
  kept = kept + Words{"LICENSE", "config.json", kUsedFieldsFile};
  // The second compilation finds the first in the model's folder.
  for (int time = 0; time < 2; ++time) succeed(compiling("model", "model/out") + training());
  EXPECT_THAT(filesIn("model/out/model"), ::testing::UnorderedElementsAreArray(kept));
  EXPECT_FALSE(is_symlink(at("model/out/model/LICENSE")));
  EXPECT_EQ(readFile(at("model/out/model/LICENSE")), "licence");
}

TEST_F(Folders, TensorsDataAndLogsStayAndWhatIsUnusualIsNamed) {
  const Words usual = {"README.md", "tokenizer.json", "2_Dense/pytorch_model.bin",
                       "head/model.safetensors"};
  const Words unusual = {"notes.txt", "tokenizer.pkl", "tokenizer/ranks.bin",
                         "vocab.csv", "src/a.py",      "src/b.py",
                         "src/c.py",  "src/d.py"};
  const Words left = {"best.pt",
                      "weights.bin",
                      "model.pkl",
                      "model.pth.tar",
                      "data/train.bin",
                      "data/train.jsonl",
                      "data/more.jsonl.gz",
                      "data/a.csv",
                      "data/a.parquet",
                      "data/a.arrow",
                      "2024_tries/best.pt",
                      "wandb/run/config.yaml",
                      "runs/1/events.out.tfevents.1.host"};
  for (const std::string& name : usual + left) write("model/" + name, "{}");
  write("model/modules.json", R"([{"path": ""}, {"path": "head"}])");
  EXPECT_THAT(succeed(compiling("model", "out") + training()).err,
              ::testing::Not(mentions("carry")));
  for (const std::string& name : unusual) write("model/" + name, "{}");
  EXPECT_THAT(
      succeed(compiling("model", "out") + training()).err,
      mentions(
          "from model: notes.txt, src/ (4 files), tokenizer/ranks.bin, tokenizer.pkl, vocab.csv;"));
  EXPECT_THAT(filesIn("out/model"),
              ::testing::UnorderedElementsAreArray(
                  usual + unusual + Words{"config.json", kUsedFieldsFile, "modules.json"}));
}

TEST_F(Folders, AStrategyIsNotSavedOverAnInput) {
  write("model/generation_config.json", "{}");
  const Words plan = Words{"plan", "model"} + textDims();
  succeed(plan + Words{"--save-strategy", "a"});
  expectRefusal(plan + Words{"--load-strategy", "a", "--save-strategy", "./a"},
                {"--load-strategy"});
  expectRefusal(plan + Words{"--save-strategy", "model/generation_config.json"}, {"the model"});
  write("cluster.json", readFile(inSource("tests/tools/calibrate/version_1.json")));
  expectRefusal(plan + Words{"--cluster", "cluster.json", "--save-strategy", "cluster.json"},
                {"--cluster"});
}

TEST_F(Folders, AGraphsSummaryShowsOtherOpsAndNotOtherSizes) {
  const std::string bert = inCases("bert/model.onnx");
  EXPECT_EQ(graphOf(bert, textDims() + Words{"--train", "--loss", "cross-entropy"}),
            graphOf(bert, {"--dim", "batch=3", "--dim", "seq=5"}));

  const std::string keras = inCases("keras_mixed_layers/model.onnx");
  writeEdited("edited.onnx", keras, "\x22\x04Relu", "\x22\x04Tanh");
  const Words sizes = {"--dim", "batch=2"};
  EXPECT_THAT(compareGraphs(graphOf(keras, sizes), graphOf("edited.onnx", sizes)).inResults,
              Contains(mentions("Tanh")));

  const std::string mlp = inSource("examples/mlp.mlir");
  writeEdited("edited.mlir", mlp, "elementwise relu", "elementwise tanh");
  const Words pair = {"--devices", "2"};
  EXPECT_THAT(compareGraphs(graphOf(mlp, pair), graphOf("edited.mlir", pair)).inResults,
              Contains(mentions("tanh is 0 there and 1 here")));
}

// y = w x from w = 0, with x = 1: SGD at a rate of 1/4 halves the distance to the label each step.
TEST_F(Folders, AnF16RunLearnsAgainAfterBatchesThatOverflowAtAnyScale) {
  write("line.mlir", R"(func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 1, 2>} : tensor<1x2xf32>
    %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 2>, initializer = "zeros", fresh} : tensor<2xf32>
    %y = partita.dot "ab,b->a"(%x, %w) : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1xf32>
    partita.output "y" = %y {file_type = "f32", shape = array<i64: 1>} : tensor<1xf32>
    return
  })");
  succeed({"compile", "line.mlir", "-o", "out", "--target", "cpu", "--dtype", "f16", "--train",
           "--loss", "mse", "--optimizer", "sgd"});
  // At the scale's floor, this label's gradient is below f16's least value.
  constexpr float kLabel = 1.0F / 4096;
  std::vector<float> labels(45, 1e18F), x;
  labels.resize(60, kLabel);
  for (size_t row = 0; row < labels.size(); ++row) x.insert(x.end(), {1, 0});
  writeTensors(at("data"), {makeTensor("x", DType::F32, {60, 2}, x),
                            makeTensor("labels", DType::F32, {60}, labels)});
  succeed({"train", "out", "--data", "data", "--steps", "60", "--lr", "0.25", "--log", "log"});
  std::vector<double> losses;
  std::ifstream log(at("log"));
  for (std::string line; std::getline(log, line);) {
    losses.push_back(nlohmann::json::parse(line)["loss"]);
  }
  EXPECT_NEAR(losses.at(50) / losses.at(49), 0.25, 0.01);
  EXPECT_LT(losses.at(59), kLabel * kLabel / 1e4);
}

}  // namespace
}  // namespace partita::testing
