#include "tests/passes/pipeline/support.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/partition/partition.h"

namespace partita::testing {

using ir::Function;

void assignRandomChunks(mlir::ModuleOp graph, const Pipeline& pipeline, std::mt19937& random) {
  ir::setPipeline(graph, pipeline);
  const auto ops = llvm::to_vector(ir::bodyOf(graph).getOps<ir::FactorOp>());
  std::vector<size_t> cuts(pipeline.chunks() - 1);
  for (size_t& cut : cuts) cut = random() % (ops.size() + 1);
  for (size_t at = 0; at < ops.size(); ++at) {
    if (random() % 5 == 0) continue;
    ir::setChunk(ops[at], llvm::count_if(cuts, [&](size_t cut) { return cut <= at; }));
  }
}

Pipeline drawPipeline(int64_t microbatches, bool trains, std::mt19937& random) {
  const auto stages = static_cast<int64_t>(2 + random() % 2);
  return {
      stages, static_cast<int64_t>(1 + random() % 2), microbatches,
      trains && random() % 2 == 0 ? ScheduleKind::ZeroBubble : ScheduleKind::OneForwardOneBackward};
}

ir::NamedTensors buildRandomNetwork(Graph& graph, std::mt19937& random) {
  constexpr int64_t kRows = 12, kWidth = 5, kTokens = 7;
  ir::Builder& b = graph.builder;
  ir::NamedTensors state;
  const auto weight = [&](const std::string& name, const Shape& shape) {
    state[name] = randomTensor(DType::F32, shape, random);
    return b.parameter({name, shape});
  };
  state["ids"] = randomTensor(DType::I64, {kRows}, random, kTokens);
  state["gate"] = randomTensor(DType::F32, {kRows, kWidth}, random);
  const mlir::Value table = weight("table", {kTokens, kWidth});
  const mlir::Value shared = weight("shared", {kWidth, kWidth});
  const mlir::Value ids = b.input("ids", {kRows}, DType::I64);
  const mlir::Value gate = b.input("gate", {kRows, kWidth}, DType::F32);
  const mlir::Value waves = b.elementwise(Function::Cos, {b.cast(b.iota(kWidth), DType::F32)});

  std::vector<mlir::Value> states = {b.take(table, ids, 0, false)};
  const auto layers = 3 + random() % 3;
  for (size_t layer = 0; layer < layers; ++layer) {
    b.setScope(concat("layer", layer));
    mlir::Value h = b.norm({states.back()}, {-1}, 0.1, false);
    h = b.matmul(h, random() % 3 == 0 ? shared : weight(concat("w", layer), {kWidth, kWidth}));
    h = b.elementwise(Function::Mul, {h, layer == 0 || random() % 2 == 0 ? gate : waves});
    h = b.dropout(b.elementwise(Function::Tanh, {h}), 0.25);
    states.push_back(b.elementwise(Function::Add, {h, states[random() % states.size()]}));
  }
  b.setScope("head");
  b.output("logits", b.dot("rw,tw->rt", states.back(), table), DType::F32);
  b.output("hidden", states[random() % states.size()], DType::F32);
  b.output("gate_again", gate, DType::F32);
  return state;
}

void buildEqualLayers(Graph& graph, int64_t layers, const Pipeline& pipeline, int64_t width) {
  ir::Builder& b = graph.builder;
  mlir::Value h = b.input("x", {8, width}, DType::F32);
  for (int64_t layer = 0; layer < layers; ++layer) {
    b.setScope(concat("layer", layer));
    const mlir::Value product =
        b.matmul(b.norm({h}, {-1}, 0.1, false), b.parameter({concat("w", layer), {width, width}}));
    h = b.elementwise(Function::Add, {h, b.elementwise(Function::Tanh, {product})});
    ir::setChunk(h.getDefiningOp(), layer * pipeline.chunks() / layers);
  }
  b.output("y", h, DType::F32);
  ir::setPipeline(graph.module, pipeline);
}

ir::NamedTensors storeWeights(Graph& graph, ir::NamedTensors state, const TemporaryFolder& folder) {
  for (ir::ParameterOp op : ir::bodyOf(graph.module).getOps<ir::ParameterOp>()) {
    const std::vector<double> reals = state.at(ir::nameOf(op)).reals();
    const std::vector<float> floats(reals.begin(), reals.end());
    const std::filesystem::path file = folder.path() / ir::nameOf(op);
    writeFileAtomically(file, {reinterpret_cast<const char*>(floats.data()), floats.size() * 4});
    op.setFile(file.string());
    state.erase(ir::nameOf(op));
  }
  return state;
}

void addSettings(ir::NamedTensors& state, double learningRate, double clipNorm) {
  const std::map<std::string, double> settings = {{training::kLearningRate, learningRate},
                                                  {training::kBeta1, 0.9},
                                                  {training::kBeta2, 0.999},
                                                  {training::kEpsilon, 0.1},
                                                  {training::kClipNorm, clipNorm},
                                                  {training::kRandomKey, 11},
                                                  {training::kDrops, 1}};
  for (const auto& [name, value] : settings) {
    state[name] = ir::Tensor::ofReals(DType::F64, {}, {value});
  }
}

ir::NamedTensors train(mlir::ModuleOp graph, const TrainingJob& job, ir::NamedTensors state,
                       int steps) {
  const OwnedGraph step = graph.clone();
  passes::buildTrainingStep(*step, job);
  passes::runPasses(*step, passes::partitionPasses());
  for (ir::InputOp op : ir::bodyOf(*step).getOps<ir::InputOp>()) {
    if (!op.getLabel().starts_with(training::kDecayPrefix)) continue;
    state[op.getLabel().str()] = ir::Tensor::ofReals(DType::F32, {}, {0});
  }
  for (; steps > 0; --steps) {
    for (auto& [name, tensor] : ir::interpret(*step, state)) state[name] = tensor;
  }
  return state;
}

}  // namespace partita::testing
