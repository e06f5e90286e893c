#include "tests/backend/compiled.h"

#include <span>

#include "mlir/Parser/Parser.h"

#include "base/support/error.h"
#include "base/tensors/tensor_file.h"
#include "ir/dialect/annotations.h"
#include "passes/partition/partition.h"
#include "tests/runtime/core/process.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

namespace fs = std::filesystem;

HostTensor encoded(const std::string& name, const ir::Tensor& tensor) {
  const bool isReal = isFloat(tensor.type);
  HostTensor host{name, isReal ? DType::F64 : DType::I64, tensor.shape, {}};
  const auto bytes = std::as_bytes(std::span(tensor.values));
  host.bytes.assign(bytes.begin(), bytes.end());
  return host;
}

// Moves the ops of `from` to the end of `to`, with a prefix on the names of inputs and outputs.
void append(Graph& to, const Graph& from, const std::string& prefix) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  mlir::ModuleOp(from.module).print(stream);
  const auto copy = mlir::parseSourceString<mlir::ModuleOp>(text, to.context.get());
  for (mlir::Operation& op : llvm::make_early_inc_range(ir::bodyOf(*copy).without_terminator())) {
    if (op.hasAttr("label")) {
      op.setAttr("label", mlir::StringAttr::get(op.getContext(), prefix + ir::nameOf(&op)));
    }
    op.moveBefore(ir::bodyOf(to.module).getTerminator());
  }
}

}  // namespace

Compiled::Compiled(mlir::ModuleOp graph, const backend::Options& options)
    : target_(options.target) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = graph.clone();
  passes::runPasses(*copy, passes::partitionPasses());
  summary_ = backend::writeProgram(*copy, options, folder());
}

std::string Compiled::source() const {
  return readFile(folder() / (target_ == backend::Target::Cpu ? "step.cc" : "step.cu"));
}

void Compiled::call(const std::vector<std::string>& words) const {
  const Outcome outcome = Process(folder(), words).wait();
  if (outcome.status != 0) fail("exit status ", outcome.status, "\n", outcome.out, outcome.err);
}

void Compiled::build() {
  const fs::path built = PARTITA_BINARY_DIR;
  if (target_ == backend::Target::Cuda) {
    call({built / "tests/runtime/cuda_on_cpu/build_program", folder()});
    return;
  }
  fs::copy(built / "share/partita/folder/CMakeLists.txt", folder());
  fs::create_directory_symlink(built / "share/partita/folder/runtime", folder() / "runtime");
  writeFileAtomically(folder() / "settings.cmake", "set(PARTITA_TARGET cpu)\n");
  call({"cmake", "-S", ".", "-B", "build",
        "-DPARTITA_PREBUILT=" + (built / "lib/partita").string()});
  call({"cmake", "--build", "build"});
  for (const char* file : {"program", "libpartita_model.so"}) {
    fs::rename(folder() / "build" / file, folder() / file);
  }
}

void Compiled::callProgram(const std::vector<std::string>& arguments,
                           const std::string& environment) {
  if (!std::exchange(isBuilt_, true)) build();
  std::vector<std::string> words = {"env"};
  std::istringstream variables(environment);
  for (std::string variable; variables >> variable;) words.push_back(variable);
  words.emplace_back("./program");
  llvm::append_range(words, arguments);
  call(words);
}

ir::NamedTensors Compiled::run(const ir::NamedTensors& inputs, const std::string& environment) {
  std::vector<std::string> words = {"run", "--outputs", "out.safetensors"};
  if (!inputs.empty()) {
    std::vector<HostTensor> tensors;
    for (const auto& [name, tensor] : inputs) tensors.push_back(encoded(name, tensor));
    writeTensors(folder() / "in.safetensors", tensors);
    words.insert(words.end(), {"--inputs", "in.safetensors"});
  }
  callProgram(words, environment);
  return readNamedTensors(folder() / "out.safetensors");
}

::testing::AssertionResult matchesInterpreter(mlir::ModuleOp graph, const ir::NamedTensors& inputs,
                                              const backend::Options& options, double tolerance) {
  const ir::NamedTensors expected = ir::interpret(graph, inputs);
  Compiled compiled(graph, options);
  ::testing::AssertionResult result = areClose(compiled.run(inputs), expected, tolerance);
  if (!result || options.target == backend::Target::Cpu) return result;
  return areClose(
      compiled.run(inputs, "PARTITA_TWIN_ORDER=reverse PARTITA_TWIN_REFUSE_ATTENTION=1"), expected,
      tolerance);
}

std::mt19937 huntingSeed(int64_t stream) {
  const char* given = std::getenv("PARTITA_TEST_SEED");
  std::seed_seq seed{given ? std::stol(given) : 0, stream};
  return std::mt19937(seed);
}

ir::NamedTensors buildRandomGraphs(Graph& all, int count, std::mt19937& random) {
  ir::NamedTensors inputs;
  for (int index = 0; index < count; ++index) {
    Graph graph;
    const std::string prefix = concat("graph", index, "_");
    for (auto& [name, tensor] : buildRandomGraph(graph, random)) inputs[prefix + name] = tensor;
    append(all, graph, prefix);
  }
  return inputs;
}

}  // namespace partita::testing
