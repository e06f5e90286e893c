#include "tools/partita-opt/pipelines.h"

#include "mlir/Pass/PassRegistry.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/normalize/steps.h"
#include "passes/partition/partition.h"
#include "passes/plan/plan_graph.h"
#include "tools/partita-opt/print_outputs.h"

namespace partita::opt {
namespace {

using llvm::cl::desc;
using llvm::cl::init;
using passes::GraphPass;
using passes::PlanMode;
using Phase = std::vector<GraphPass>;

llvm::cl::ValuesClass computeTypes() {
  return llvm::cl::values(clEnumValN(DType::F32, "f32", ""), clEnumValN(DType::BF16, "bf16", ""),
                          clEnumValN(DType::F16, "f16", ""));
}

struct NoFlags : mlir::PassPipelineOptions<NoFlags> {};

struct PrecisionFlags : mlir::PassPipelineOptions<PrecisionFlags> {
  Option<DType> dtype{*this, "dtype", desc("The compute type"), init(DType::F32), computeTypes()};
};

struct NormalizeFlags : mlir::PassPipelineOptions<NormalizeFlags> {
  Option<DType> dtype{*this, "dtype", desc("The compute type"), init(DType::F32), computeTypes()};
  Option<bool> fusedAttention{*this, "fused-attention", desc("Keep attention one op"), init(true)};
};

struct PlanFlags : mlir::PassPipelineOptions<PlanFlags> {
  Option<int64_t> devices{*this, "devices", desc("How many devices"), init(1)};
  Option<std::string> cluster{*this, "cluster", desc("A preset's name"), init("h100")};
  Option<PlanMode> mode{*this, "mode", desc("What happens to an op without a strategy"),
                        init(PlanMode::Auto),
                        llvm::cl::values(clEnumValN(PlanMode::Auto, "auto", ""),
                                         clEnumValN(PlanMode::SemiAuto, "semi-auto", ""),
                                         clEnumValN(PlanMode::DataParallel, "data-parallel", ""))};
  ListOption<std::string> shard{*this, "shard", desc("Pins: a=((2,1),(1,1)),b=((2,),)")};
  Option<int64_t> tensorParallel{*this, "tensor-parallel", desc("Slices of heads and widths")};
  Option<int64_t> contextParallel{*this, "context-parallel", desc("Slices of the sequence")};
  Option<uint64_t> randomStrategy{*this, "random-strategy", desc("Draw strategies from a seed")};
};

struct TrainFlags : mlir::PassPipelineOptions<TrainFlags> {
  template <class Enum, class... Enums>
  static llvm::cl::ValuesClass named(Enum first, Enums... others) {
    return llvm::cl::values(clEnumValN(first, nameOf(first), ""),
                            clEnumValN(others, nameOf(others), "")...);
  }

  Option<Loss> loss{*this, "loss", desc("Of the first output"), init(Loss::Mse),
                    named(Loss::Mse, Loss::CrossEntropy, Loss::CausalLm)};
  Option<Optimizer> optimizer{*this, "optimizer", desc("With none, gradients are outputs"),
                              init(Optimizer::AdamW),
                              named(Optimizer::Sgd, Optimizer::AdamW, Optimizer::None)};
  Option<Recompute> recompute{*this, "recompute", desc("What is not saved"), init(Recompute::None),
                              named(Recompute::None, Recompute::Selective, Recompute::Full)};

  TrainingJob job() const {
    return {.loss = loss, .optimizer = optimizer, .recompute = recompute.getValue()};
  }
};

struct InterpretFlags : mlir::PassPipelineOptions<InterpretFlags> {
  Option<std::string> inputs{*this, "inputs", desc("A .safetensors, .npy or .npz file")};
};

// The compiler's driver gives normalizing and planning only one-device graphs, and they rely on it.
GraphPass onOneDevice(GraphPass pass) {
  pass.run = [name = pass.name, run = std::move(pass.run)](mlir::ModuleOp graph) {
    for (mlir::Operation& op : ir::bodyOf(graph)) {
      if (graph->hasAttr(ir::kMeshAttr) || op.hasAttr(ir::kStrategyAttr) ||
          op.hasAttr(ir::kHeldAttr) || llvm::any_of(op.getResults(), ir::isPartitioned)) {
        refuse(name.str(), " takes a one-device graph, and this one is planned or partitioned");
      }
    }
    run(graph);
  };
  return pass;
}

template <class Flags>
void registerPhase(llvm::StringRef name, llvm::StringRef summary, Phase (*build)(const Flags&)) {
  const auto add = [build](mlir::OpPassManager& manager, const Flags& flags) {
    for (const GraphPass& pass : build(flags)) manager.addPass(passes::createPass(pass));
  };
  mlir::PassPipelineRegistration<Flags>(name, summary, add);
}

Phase normalizePhase(const NormalizeFlags& flags) {
  Phase phase =
      passes::normalizePasses({.dtype = flags.dtype, .fusedAttention = flags.fusedAttention});
  for (GraphPass& pass : phase) pass = onOneDevice(pass);
  return phase;
}

Phase precisionPhase(const PrecisionFlags& flags) {
  return {onOneDevice(passes::setPrecisionPass(flags.dtype))};
}

Phase planPhase(const PlanFlags& flags) {
  passes::PlanRequest request{.devices = flags.devices, .mode = flags.mode};
  request.pins.assign(flags.shard.begin(), flags.shard.end());
  if (flags.tensorParallel.hasValue()) request.tensorParallel = flags.tensorParallel;
  if (flags.contextParallel.hasValue()) request.contextParallel = flags.contextParallel;
  if (flags.randomStrategy.hasValue()) request.randomSeed = flags.randomStrategy;
  // The cluster is looked up inside the pass, where a refusal becomes a diagnostic.
  auto plan = [request, cluster = flags.cluster.getValue()](mlir::ModuleOp graph) mutable {
    request.cluster = clusterNamed(cluster);
    passes::planGraph(graph, request);
  };
  return {onOneDevice({"partita-plan", "", plan})};
}

Phase lossPhase(const TrainFlags& flags) {
  return {onOneDevice({"partita-attach-loss", "", [job = flags.job()](mlir::ModuleOp graph) {
                         passes::attachLoss(graph, job);
                       }})};
}

Phase trainPhase(const TrainFlags& flags) {
  return {{"partita-train", "", [job = flags.job()](mlir::ModuleOp graph) mutable {
             job.microbatches = ir::pipelineOf(graph).microbatches;
             passes::buildTrainingStep(graph, job);
           }}};
}

Phase inferPhase(const NoFlags& /*flags*/) {
  return {{"partita-infer", "", passes::buildInferenceStep}};
}

Phase partitionPhase(const NoFlags& /*flags*/) { return passes::partitionPasses(); }

Phase interpretPhase(const InterpretFlags& flags) {
  return {{"partita-interpret", "",
           [file = flags.inputs.getValue()](mlir::ModuleOp graph) { printOutputs(graph, file); }}};
}

}  // namespace

void registerPassesAndPhases() {
  // It has an option, so it is registered as a phase of one pass.
  const GraphPass precision = passes::setPrecisionPass(DType::F32);
  registerPhase(precision.name, precision.summary, precisionPhase);
  for (const bool fusedAttention : {true, false}) {
    for (const GraphPass& pass : passes::normalizePasses({.fusedAttention = fusedAttention})) {
      if (pass.name != precision.name) passes::registerPass(onOneDevice(pass));
    }
  }
  llvm::for_each(passes::partitionPasses(), passes::registerPass);

  registerPhase("partita-normalize", "From an imported graph to the one that is planned",
                normalizePhase);
  registerPhase("partita-plan", "Choose a mesh, strategies and held layouts", planPhase);
  registerPhase("partita-attach-loss", "Replace the outputs by each element's loss", lossPhase);
  registerPhase("partita-train", "Add the backward pass and the optimizer", trainPhase);
  registerPhase("partita-infer", "Add a plan's stages and microbatches, for inference", inferPhase);
  registerPhase("partita-partition", "From a planned graph to local shapes and collectives",
                partitionPhase);
  registerPhase("partita-interpret", "Run the graph on simulated devices and print its outputs",
                interpretPhase);
}

}  // namespace partita::opt
