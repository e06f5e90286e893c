// Runs ONNX's node tests through the importer and the interpreter, on one device and under a random
// strategy, and a sample of them through the CPU target too.

#include <iostream>
#include <random>

#include "CLI/CLI.hpp"

#include "base/support/text.h"
#include "compiler/driver/compiler.h"
#include "compiler/driver/job.h"
#include "compiler/driver/process.h"
#include "compiler/import/onnx/import_onnx.h"
#include "compiler/import/onnx/supported_ops.h"
#include "ir/builder/builder.h"
#include "ir/interpreter/interpreter.h"
#include "passes/partition/partition.h"
#include "tools/onnx_conformance/node_test.h"

namespace partita::conformance {
namespace {

namespace fs = std::filesystem;

std::string_view bytesOf(const HostTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

// ONNX's own tolerance, but for 16-bit results, which its references work out in 16 bits.
bool isClose(double have, double want, DType type) {
  if (have == want || (std::isnan(have) && std::isnan(want))) return true;
  const double share = type == DType::BF16 ? 0x1p-6 : type == DType::F16 ? 0x1p-9 : 1e-3;
  return isFloat(type) && std::isfinite(want) &&
         std::abs(have - want) <= 1e-7 + share * std::abs(want);
}

class NodeTest {
 public:
  // Inputs that decide a shape become constants. Refuses what the importer does.
  explicit NodeTest(const fs::path& folder) : folder_(folder) {
    while (!tryImport()) {
    }
    inputs_ = inputsOf(folder);
    std::erase_if(inputs_, [&](const HostTensor& input) {
      return constants_.contains(input.name) || input.bytes.empty();
    });
  }

  void interpret(const OptionWords& options) const {
    ir::NamedTensors given;
    for (const HostTensor& input : inputs_) given[input.name] = decoded(input);
    check("on one device", ir::interpret(*graph_, given));
    const Job job(ModelSource(model()), options, Purpose::Planning);
    const PlannedGraph planned = job.plan();
    passes::runPasses(*planned.graph, passes::partitionPasses());
    check("under a random strategy", ir::interpret(*planned.graph, given));
  }

  void compileAndRun(const OptionWords& options) const {
    const fs::path out = scratch_.path() / "out", results = scratch_.path() / "out.safetensors";
    if (const auto built = compile({model(), options}, out); !built.ok()) {
      fail(built.status().message());
    }
    std::vector<std::string> words = {out / "program", "run", "--outputs", results};
    if (!inputs_.empty()) {
      words.insert(words.end(), {"--inputs", scratch_.path() / "in.safetensors"});
      writeTensors(words.back(), inputs_);
    }
    if (const auto run = Subprocess(words).wait(); run.status != 0) fail(run.output);
    ir::NamedTensors outputs;
    for (const HostTensor& output : readTensors(results)) outputs[output.name] = decoded(output);
    check("compiled", outputs);
  }

 private:
  fs::path model() const { return scratch_.path() / "model.onnx"; }
  static ir::Tensor decoded(const HostTensor& tensor) {
    return ir::decodeTensor(tensor.type, tensor.shape, bytesOf(tensor));
  }

  bool tryImport() {
    writeFileAtomically(model(), modelWithConstants(folder_, constants_));
    graph_ = ir::createGraph(*context_);
    try {
      importOnnx(model(), {}, *graph_);
      return true;
    } catch (const Error& error) {
      const llvm::StringRef rest =
          llvm::StringRef(error.what()).split("values of the input ").second;
      if (rest.empty() || !constants_.insert(rest.split(", but").first.str()).second) throw;
      return false;
    }
  }

  void check(const char* how, const ir::NamedTensors& outputs) const {
    for (const HostTensor& output : outputsOf(folder_)) {
      const ir::Tensor want = decoded(output);
      const ir::Tensor& have = outputs.at(output.name);
      if (have.shape != want.shape) fail(how, ", ", output.name, " is ", toString(have.shape));
      for (int64_t at = 0; at < want.size(); ++at) {
        if (isFloat(want.type) ? isClose(have.real(at), want.real(at), output.type)
                               : have.integer(at) == want.integer(at)) {
          continue;
        }
        fail(how, ", ", output.name, "[", at, "] is ", have.real(at), ", not ", want.real(at));
      }
    }
  }

  fs::path folder_;
  TemporaryFolder scratch_;
  std::unique_ptr<mlir::MLIRContext> context_ = ir::createContext();
  mlir::OwningOpRef<mlir::ModuleOp> graph_;
  std::set<std::string> constants_;
  std::vector<HostTensor> inputs_;
};

struct Settings {
  fs::path folder;
  std::string part;
  uint64_t seed = 0;
  double compiledShare = 0.03;
  bool listsOps = false;
};

int runAll(const Settings& settings) {
  std::set<fs::path> tests;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(settings.folder)) {
    const fs::path test = entry.path().parent_path();
    const bool isChosen = test.filename().string().find(settings.part) != std::string::npos;
    if (entry.path().filename() == "model.onnx" && isChosen) tests.insert(test);
  }
  if (tests.empty()) refuse(printable(settings.folder.string()), ": holds no such test");
  std::mt19937_64 random(settings.seed);
  int64_t right = 0, wrong = 0, compiled = 0;
  for (const fs::path& folder : tests) {
    const OptionWords options = {{"--devices", {std::to_string(2 + random() % 3)}},
                                 {"--cluster", {"cpu"}},
                                 {"--dtype", {"f32"}},
                                 {"--random-strategy", {std::to_string(random() >> 1)}}};
    const bool compiles = std::bernoulli_distribution(settings.compiledShare)(random);
    std::optional<NodeTest> test;
    try {
      test.emplace(folder).interpret(options);
      if (compiles) test->compileAndRun(options);
      ++right;
      compiled += compiles ? 1 : 0;
    } catch (const Error& error) {
      // Only the importer may refuse.
      const bool isRefused = !test && error.kind() == Error::Kind::Refused;
      wrong += isRefused ? 0 : 1;
      llvm::StringRef why = error.what();
      if (isRefused) why = why.split("model.onnx: ").second;
      std::cout << (isRefused ? "refused " : "WRONG ") << printable(folder.filename().string())
                << ": " << printable(why) << '\n';
    }
  }
  std::cout << right << " right (" << compiled << " also compiled), " << wrong << " wrong, "
            << std::ssize(tests) - right - wrong << " refused\n";
  return wrong == 0 ? 0 : 1;
}

int run(int argc, char** argv) {
  Settings settings;
  CLI::App app("Runs ONNX's node tests.", "tools/dev onnx-conformance");
  auto* what = app.add_option_group("What")->require_option(1);
  what->add_option("FOLDER", settings.folder, "ONNX's backend/test/data/node")
      ->check(CLI::ExistingDirectory);
  what->add_flag("--list-ops", settings.listsOps, "Only prints the table of docs/onnx.md");
  app.add_option("-k", settings.part, "Only the tests whose names have this");
  app.add_option("--seed", settings.seed, "For the strategies and the sample");
  app.add_option("--compile", settings.compiledShare, "The share that is also compiled (0.03)")
      ->check(CLI::Range(0.0, 1.0));
  CLI11_PARSE(app, argc, argv);
  if (!settings.listsOps) return runAll(settings);
  std::cout << onnx_import::supportedOpsTable();
  return 0;
}

}  // namespace
}  // namespace partita::conformance

int main(int argc, char** argv) {
  try {
    return partita::conformance::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
}
