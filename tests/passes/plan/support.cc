#include "tests/passes/plan/support.h"

#include "base/support/files.h"
#include "compiler/import/hugging_face/import_hugging_face.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "passes/autodiff/train.h"
#include "passes/normalize/normalize.h"
#include "passes/partition/partition.h"

namespace partita::testing {
namespace {

using CollectiveCounts = std::map<std::tuple<std::string, int64_t, int64_t>, int64_t>;

CollectiveCounts collectivesIn(mlir::ModuleOp graph) {
  const Mesh mesh = ir::meshOf(graph);
  const auto bytesOf = [](mlir::Value value) {
    return elementCount(ir::largestLocalShapeOf(value)) * byteWidth(ir::dtypeOf(value));
  };
  CollectiveCounts counts;
  for (ir::CollectiveOp op : ir::bodyOf(graph).getOps<ir::CollectiveOp>()) {
    if (op.kind() == ReshardKind::Slice) continue;
    const mlir::Value from = op->getOperand(0);
    const mlir::Value to = op->getResult(0);
    const Axes group = describeStep(op.kind(), mesh, ir::layoutOf(from), ir::layoutOf(to))->group;
    ++counts[{nameOf(op.kind()), mesh.size(group), std::max(bytesOf(from), bytesOf(to))}];
  }
  return counts;
}

template <class Item>
const Item& named(const std::vector<Item>& items, const std::string& name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  if (found == items.end()) fail("the plan has no ", name);
  return *found;
}

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> prepared(const Graph& graph, const PlanRequest& request) {
  mlir::OwningOpRef<mlir::ModuleOp> copy = graph.owner.get().clone();
  if (request.training) passes::attachLoss(*copy, *request.training);
  passes::runPasses(*copy, passes::normalizePasses({.dtype = request.dtype}));
  return copy;
}

Plan plan(const Graph& graph, const PlanRequest& request) {
  return passes::planGraph(*prepared(graph, request), request);
}

::testing::AssertionResult partitionsAsPlanned(const Graph& graph, const PlanRequest& request,
                                               const ir::NamedTensors* given) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = prepared(graph, request);
  CollectiveCounts listed;
  for (const PlannedCollective& some : passes::planGraph(*copy, request).collectives) {
    listed[{nameOf(some.kind), some.groupSize, some.bytes}] = some.count;
  }
  passes::runPasses(*copy, passes::partitionPasses());
  if (const CollectiveCounts made = collectivesIn(*copy); made != listed) {
    return ::testing::AssertionFailure() << "listed " << ::testing::PrintToString(listed)
                                         << "\nmade " << ::testing::PrintToString(made);
  }
  if (given == nullptr) return ::testing::AssertionSuccess();
  return areClose(ir::interpret(*copy, *given), ir::interpret(graph.module, *given));
}

const PlannedOp& opNamed(const Plan& plan, const std::string& name) {
  return named(plan.ops, name);
}

const PlannedTensor& parameterNamed(const Plan& plan, const std::string& name) {
  return named(plan.parameters, name);
}

int64_t countOf(const Plan& plan, ReshardKind kind) {
  int64_t count = 0;
  for (const PlannedCollective& some : plan.collectives)
    count += some.kind == kind ? some.count : 0;
  return count;
}

std::string notesOf(const Plan& plan) {
  std::string text;
  for (const std::string& note : plan.notes) text += note + "\n";
  return text;
}

Graph matmulChain(const std::vector<int>& numbers, const std::string& stem) {
  Graph graph;
  ir::Builder& b = graph.builder;
  mlir::Value x = b.input("x", {32, 64}, DType::F32);
  for (int number : numbers) {
    x = ir::Builder::name(b.matmul(x, b.parameter({concat("weight", number), {64, 64}})),
                          concat(stem, number));
  }
  b.output("y", x, DType::F32);
  return graph;
}

Graph fromConfig(const std::string& config, int64_t batch, int64_t seq) {
  const TemporaryFolder folder;
  writeFileAtomically(folder.path() / "config.json", config);
  Graph graph;
  importHuggingFace(folder.path(), {{.dims = {{"batch", batch}, {"seq", seq}}}}, graph.module);
  return graph;
}

Graph gpt2(int64_t batch, int64_t seq) {
  return fromConfig(R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 12,
                        "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257})",
                    batch, seq);
}

Graph deepGpt2(int64_t layers, int64_t batch, int64_t seq) {
  return fromConfig(concat(R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
                               "n_embd": 256, "n_head": 4, "n_positions": 512, "vocab_size": 1001,
                               "n_layer": )",
                           layers, "}"),
                    batch, seq);
}

Graph smallLlama(int heads, int keyHeads, int64_t batch, int64_t seq) {
  return fromConfig(concat(R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],
                               "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 88,
                               "head_dim": 8, "vocab_size": 211, "num_attention_heads": )",
                           heads, R"(, "num_key_value_heads": )", keyHeads, "}"),
                    batch, seq);
}

Graph withExperts(const ExpertSizes& sizes, int64_t batch, int64_t seq) {
  return fromConfig(
      concat(R"({"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"],
                 "head_dim": 64, "vocab_size": 1000, "max_position_embeddings": 4096,
                 "norm_topk_prob": true, "num_hidden_layers": )",
             sizes.layers, R"(, "hidden_size": )", sizes.width, R"(, "intermediate_size": )",
             2 * sizes.width, R"(, "num_attention_heads": )", sizes.width / 64,
             R"(, "num_key_value_heads": )", sizes.width / 64, R"(, "moe_intermediate_size": )",
             sizes.inner, R"(, "num_experts": )", sizes.experts, R"(, "num_experts_per_tok": )",
             sizes.slots, R"(, "mlp_only_layers": )", sizes.dense, "}"),
      batch, seq);
}

}  // namespace partita::testing
