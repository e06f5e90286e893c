#include <limits>

#include "llvm/ADT/StringExtras.h"

#include "backend/runtime/inputs.h"
#include "compiler/comparison.h"
#include "compiler/job.h"
#include "compiler/machine.h"
#include "compiler/process.h"
#include "compiler/program_folder.h"
#include "ir/annotations.h"
#include "ir/types.h"
#include "strategy/status.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using Graph = mlir::OwningOpRef<mlir::ModuleOp>;
using Tensors = std::vector<HostTensor>;

// How many elements of ops' results one pair of programs returns.
constexpr int64_t kMostTapped = int64_t{1} << 28;

Graph onOneDevice(mlir::ModuleOp planned) {
  Graph graph = planned.clone();
  graph->walk([](mlir::Operation* op) {
    for (llvm::StringRef name : {ir::kMeshAttr, ir::kStrategyAttr, ir::kHeldAttr}) {
      op->removeAttr(name);
    }
  });
  return graph;
}

// A planned graph's program, beside the same graph's for one device.
class ProgramPair {
 public:
  ProgramPair(mlir::ModuleOp planned, const Job& job) : job_(job) {
    for (const fs::path& folder : folders_) create_directory(folder);
    writeFolder(*Graph(planned.clone()), std::nullopt, job, folders_[0]);
    writeFolder(*onOneDevice(planned), std::nullopt, job, folders_[1]);
  }

  Manifest manifest() const { return parseManifest(readFile(folders_[1] / "program.json")); }
  void build() const { buildFolders(folders_); }

  // In the order of the graph's outputs. Only the one-device program may refuse the inputs.
  std::vector<Comparison> compare(const Tensors& inputs, DType dtype) const {
    writeTensors(inputFile_, inputs);
    const std::map<std::string, HostTensor> want = run(folders_[1], /*mayRefuse=*/true);
    const std::map<std::string, HostTensor> have = run(folders_[0], /*mayRefuse=*/false);
    std::vector<Comparison> comparisons;
    for (const ProgramOutput& output : manifest().outputs) {
      const std::string& name = output.tensor.name;
      comparisons.push_back(compareTensors(have.at(name), want.at(name), dtype));
    }
    return comparisons;
  }

 private:
  std::map<std::string, HostTensor> run(const fs::path& folder, bool mayRefuse) const {
    const fs::path outputFile = folder / "outputs.safetensors";
    const Subprocess::Outcome outcome =
        Subprocess({folder / kProgramName, "run", "--inputs", inputFile_, "--outputs", outputFile})
            .wait();
    std::string message;
    for (llvm::StringRef line : llvm::split(outcome.output, '\n')) {
      if (line.consume_front("note: ")) {
        job_.options().note(line.str());
      } else if (!line.empty()) {
        line.consume_front("error: ");
        message += (message.empty() ? "" : " ") + printable(line);
      }
    }
    if (outcome.status == static_cast<int>(Error::Kind::Refused) && mayRefuse) refuse(message);
    if (outcome.status != 0) {
      fail(mayRefuse ? "the one-device" : "the plan's", " program ended with status ",
           outcome.status, message.empty() ? "" : ": ", message);
    }
    std::map<std::string, HostTensor> outputs;
    for (HostTensor& tensor : readTensors(outputFile)) {
      HostTensor& kept = outputs[tensor.name];
      kept = std::move(tensor);
    }
    return outputs;
  }

  const Job& job_;
  TemporaryFolder scratch_;
  std::vector<fs::path> folders_ = {scratch_.path() / "planned", scratch_.path() / "one-device"};
  fs::path inputFile_ = scratch_.path() / "inputs.safetensors";
};

// Ones, but every other row ends in padding.
HostTensor paddingMask(const PlacedTensor& tensor) {
  const int64_t count = elementCount(tensor.shape);
  const int64_t length = tensor.shape.empty() ? 1 : tensor.shape.back();
  HostTensor mask = {tensor.name, DType::Bool, tensor.shape, std::vector<std::byte>(count)};
  for (int64_t at = 0; at < count; ++at) {
    const bool isPadding = at / length % 2 == 1 && at % length >= length - length / 4;
    mask.bytes[at] = isPadding ? std::byte{0} : std::byte{1};
  }
  return mask;
}

Tensors drawInputs(const Manifest& manifest, int64_t indexLimit) {
  Tensors inputs = runtime::randomInputs(manifest, indexLimit);
  for (size_t at = 0; at < inputs.size(); ++at) {
    const PlacedTensor& tensor = manifest.inputs[at].tensor;
    if (tensor.type == DType::Bool || llvm::StringRef(tensor.name).contains_insensitive("mask")) {
      inputs[at] = paddingMask(tensor);
    }
  }
  return runtime::bindInputs(manifest, std::move(inputs), [](const std::string&) {});
}

Tensors readInputs(const Manifest& manifest, const fs::path& file, const Options& options) {
  Tensors given = readTensors(file);
  try {
    return runtime::bindInputs(manifest, std::move(given), options.note);
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(file.string()), ": ", error.what()));
  }
}

// A model may compute its indices, so that not every index of a table is a valid input.
std::vector<Comparison> compareOnRandomInputs(const ProgramPair& programs, DType dtype,
                                              Tensors& inputs) {
  std::string refusal;
  for (const int64_t indexLimit : {std::numeric_limits<int32_t>::max(), 8, 2, 1}) {
    inputs = drawInputs(programs.manifest(), indexLimit);
    try {
      return programs.compare(inputs, dtype);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Refused) throw;
      refusal = error.what();
    }
  }
  refuse("random inputs do not suit this model (", refusal, "); give --inputs");
}

// The batch of `inputs` that gave the worst element of `output`.
Tensors batchBehind(const Comparison& output, Tensors inputs, int64_t batchRows) {
  if (batchRows == 0) return inputs;
  const int64_t row = output.worst / (elementCount(output.shape) / output.shape[0]);
  for (HostTensor& input : inputs) {
    input.bytes = runtime::batchOf(input, batchRows, row - row % batchRows);
    input.shape[0] = batchRows;
  }
  return inputs;
}

// A copy whose outputs are the results of the ops from number `next` on, as many as fit. The
// model's own outputs stay in front, so that every op still has a reader.
Graph withTaps(mlir::ModuleOp planned, size_t& next, std::vector<std::string>& names) {
  Graph graph = planned.clone();
  std::vector<mlir::Operation*> ops;
  for (mlir::Operation& op : ir::bodyOf(*graph).without_terminator()) {
    if (op.getNumOperands() > 0 && op.getNumResults() == 1) ops.push_back(&op);
  }
  mlir::OpBuilder builder(ir::bodyOf(*graph).getTerminator());
  for (int64_t elements = 0; next < ops.size() && elements < kMostTapped; ++next) {
    mlir::Operation* op = ops[next];
    const mlir::Value value = op->getResult(0);
    const DType type = ir::dtypeOf(value);
    auto tap = ir::OutputOp::create(builder, op->getLoc(), value, concat("partita.tap.", next),
                                    ir::shapeOf(value), nameOf(type));
    if (const std::optional<Layout> held = ir::heldLayoutOf(op)) {
      ir::setHeldLayout(tap, held->reduced());
    }
    names.push_back(ir::nameOf(op));
    elements += elementCount(ir::shapeOf(value));
  }
  return graph;
}

std::optional<Comparison> findFirstDifference(const PlannedGraph& planned, const Job& job,
                                              const Tensors& inputs) {
  // A NaN that both programs have may be masked out later.
  std::optional<Comparison> firstNan;
  for (size_t next = 0;;) {
    std::vector<std::string> names;
    const Graph tapped = withTaps(*planned.graph, next, names);
    if (names.empty()) return firstNan;
    const ProgramPair programs(*tapped, job);
    programs.build();
    std::vector<Comparison> results = programs.compare(inputs, planned.plan.dtype);
    results.erase(results.begin(), results.end() - std::ssize(names));
    for (auto [result, name] : llvm::zip(results, names)) {
      result.name = name;
      if (result.agrees()) continue;
      if (!result.isNanInBoth()) return result;
      if (!firstNan) firstNan = result;
    }
  }
}

Verification runVerification(const PlannedGraph& planned, const Job& job,
                             const std::optional<fs::path>& inputFile) {
  const DeferredSignals signals;
  const ProgramPair programs(*planned.graph, job);
  const Manifest manifest = programs.manifest();
  Tensors inputs;
  if (inputFile) inputs = readInputs(manifest, *inputFile, job.options());
  job.options().note("building the plan's program, and one for a single device");
  programs.build();

  const DType dtype = planned.plan.dtype;
  Verification verification = {planned.plan};
  verification.outputs =
      inputFile ? programs.compare(inputs, dtype) : compareOnRandomInputs(programs, dtype, inputs);
  const auto differing = std::ranges::find_if_not(verification.outputs, &Comparison::agrees);
  if (differing != verification.outputs.end()) {
    job.options().note(concat(printable(differing->name),
                              " differs; building both again to compare every op's result"));
    verification.firstDifference = findFirstDifference(
        planned, job, batchBehind(*differing, std::move(inputs), manifest.batchRows));
  }
  return verification;
}

}  // namespace

absl::StatusOr<Verification> verify(const fs::path& model, const Options& options,
                                    const std::optional<fs::path>& inputs) {
  return catchErrors([&] {
    Job job(model, options, Purpose::Building);
    if (job.hardware().target == Target::Cuda && findGpus().empty()) {
      refuse("verify runs the program, and this machine has no GPU; add --target cpu");
    }
    checkCudaArch(job.hardware());
    const PlannedGraph planned = job.plan();
    if (planned.plan.training) refuse("verify --train is not available in this version");
    Verification verification = runVerification(planned, job, inputs);
    job.commit();
    return verification;
  });
}

}  // namespace partita
