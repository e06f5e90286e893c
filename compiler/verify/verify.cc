#include "compiler/verify/verify.h"

#include <limits>

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"
#include "compiler/driver/machine.h"
#include "compiler/driver/process.h"
#include "compiler/driver/program_folder.h"
#include "compiler/verify/comparison.h"
#include "compiler/verify/verify_inputs.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/generation.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/balance.h"
#include "passes/autodiff/train.h"
#include "runtime/core/inputs.h"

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
    for (llvm::StringRef name :
         {ir::kMeshAttr, ir::kStrategyAttr, ir::kHeldAttr, ir::kOptimizerAttr}) {
      op->removeAttr(name);
    }
  });
  ir::setPipeline(*graph, {.microbatches = ir::pipelineOf(planned).microbatches});
  return graph;
}

// A planned graph's program, beside the same graph's for one device.
class ProgramPair {
 public:
  ProgramPair(mlir::ModuleOp planned, const Graph& oneDevice, const Job& job) : job_(job) {
    for (const fs::path& folder : folders_) create_directory(folder);
    writeFolder(*Graph(planned.clone()), std::nullopt, job, folders_[0]);
    writeFolder(*oneDevice, std::nullopt, job, folders_[1]);
  }

  // Steps that return their gradients. One device takes the batch whole, and recomputes nothing.
  ProgramPair(const PlannedGraph& planned, TrainingJob training, const Job& job) : job_(job) {
    for (const fs::path& folder : folders_) create_directory(folder);
    training.optimizer = Optimizer::None;
    writeFolder(*Graph(planned.graph.get().clone()), training, job, folders_[0]);
    // The balancing loss is over a microbatch.
    if (passes::train::routerLossWeightOf(*planned.graph) == 0) training.microbatches = 1;
    training.zero = 0;
    training.recompute = Recompute::None;
    training.lossChunks.reset();
    const Graph reference = job.wholeBatch(planned.plan.dtype);
    passes::shrinkToMicrobatch(*reference, training.microbatches);
    writeFolder(*reference, training, job, folders_[1]);
  }

  Manifest manifest() const { return parseManifest(readFile(folders_[0] / "program.json")); }
  void build() const { buildFolders(folders_); }

  // In the order of the graph's outputs. Only the one-device program may refuse the inputs.
  std::vector<Comparison> compare(const Tensors& inputs, DType dtype) const {
    writeTensors(inputFile_, inputs);
    const std::map<std::string, HostTensor> want = run(folders_[1], /*mayRefuse=*/true);
    const std::map<std::string, HostTensor> have = run(folders_[0], /*mayRefuse=*/false);
    const Manifest planned = manifest();
    const double least = planned.training ? leastGradientScale(want, dtype) : 0;
    std::vector<Comparison> comparisons;
    for (const ProgramOutput& output : planned.outputs) {
      const std::string& name = output.tensor.name;
      if (planned.training && name == training::kCorrect) continue;
      // A near tie may go either way, and change a count by more than rounding does.
      if (planned.training && name == training::kExpertLoad) continue;
      comparisons.push_back(
          compareTensors(have.at(name), want.at(name), dtype,
                         name.starts_with(training::kGradientPrefix) ? least : 0));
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
        job_.note(line.str());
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

DType coarsestTypeOf(const Job& job) {
  return job.options().products == v1::Products::Fp8 ? DType::F8E4M3 : job.options().computeType();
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
                                    ir::shapeOf(value), type);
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
    const ProgramPair programs(*tapped, onOneDevice(*tapped), job);
    programs.build();
    std::vector<Comparison> results = programs.compare(inputs, coarsestTypeOf(job));
    results.erase(results.begin(), results.end() - std::ssize(names));
    for (auto [result, name] : llvm::zip(results, names)) {
      result.name = name;
      if (result.agrees()) continue;
      if (!result.isNanInBoth()) return result;
      if (!firstNan) firstNan = result;
    }
  }
}

// Whether a training step has the input, and its forward pass does not.
bool isStepScalar(const HostTensor& input) {
  return input.name.starts_with(training::kReservedPrefix) && input.name != training::kRealRows;
}

}  // namespace

void requireVerifiable(const Job& job) {
  if (ir::generationOf(job.model())) {
    refuse("verify does not take --generate; verify the model with --dim batch and --dim seq, ",
           "or compare `partita generate` on 1 and N devices");
  }
  if (job.hardware().target == Target::Cuda && findGpus().empty()) {
    refuse("verify runs the program, and this machine has no GPU; add --target cpu");
  }
  checkCudaArch(job.hardware());
}

Verification verifyPlan(const Job& job, const PlannedGraph& planned,
                        const std::optional<fs::path>& inputFile) {
  const DeferredSignals signals;
  const std::optional<TrainingJob>& training = planned.plan.training;
  const auto reference = [&] {
    const bool isCut = ir::pipelineOf(*planned.graph).microbatches > 1;
    return isCut ? job.wholeBatch(planned.plan.dtype) : onOneDevice(*planned.graph);
  };
  const ProgramPair programs = training ? ProgramPair(planned, *training, job)
                                        : ProgramPair(*planned.graph, reference(), job);
  const Manifest manifest = programs.manifest();
  Tensors inputs;
  if (inputFile)
    inputs = readInputs(manifest, *inputFile, [&](const std::string& line) { job.note(line); });
  job.note("building the plan's program, and one for a single device");
  programs.build();

  const DType dtype = coarsestTypeOf(job);
  Verification verification = {planned.plan};
  verification.outputs =
      inputFile ? programs.compare(inputs, dtype) : compareOnRandomInputs(programs, dtype, inputs);
  const auto differing = std::ranges::find_if_not(verification.outputs, &Comparison::agrees);
  if (differing == verification.outputs.end()) return verification;
  if (training && differing->name != training::kLoss) {
    // Gradients come in the order of the backward pass. Their norm comes before them.
    const auto gradient =
        std::find_if(differing, verification.outputs.end(), [](const Comparison& output) {
          return !output.agrees() && output.name.starts_with(training::kGradientPrefix);
        });
    verification.firstDifference = gradient == verification.outputs.end() ? *differing : *gradient;
  } else {
    if (training) std::erase_if(inputs, isStepScalar);
    job.note(concat(printable(differing->name),
                    " differs; building both again to compare every op's result"));
    verification.firstDifference = findFirstDifference(
        planned, job, batchBehind(*differing, std::move(inputs), manifest.batchRows));
  }
  return verification;
}

}  // namespace partita
