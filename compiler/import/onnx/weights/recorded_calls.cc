#include "compiler/import/onnx/weights/recorded_calls.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::onnx_import {
namespace {

bool hasOptionalBias(const Node& node) {
  return llvm::is_contained<llvm::StringRef>({"Gemm", "Conv", "ConvTranspose"}, node.op.type);
}

int64_t integerOf(const Node& node, const std::string& attribute, int64_t otherwise) {
  const auto found = node.attributes.find(attribute);
  const auto* value =
      found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return value != nullptr ? *value : otherwise;
}

int64_t resultChannelsOf(const Node& node, const Shape& weight) {
  if (node.op.type == "Gemm") return weight[integerOf(node, "transB", 0) != 0 ? 0 : 1];
  if (node.op.type == "Conv") return weight[0];
  return weight[1] * std::clamp<int64_t>(integerOf(node, "group", 1), 1, weight[0]);
}

// The exporter writes every batch norm in evaluation mode.
void restoreBatchNorm(const TorchCall& call, Node& node, ModelWeights& weights) {
  constexpr size_t kTraining = 5, kMomentum = 6;
  if (!llvm::StringRef(call.op).contains("batch_norm") || call.argument(kTraining) != "True")
    return;
  double momentum = 0;
  if (hasFoldedNorm(call, node)) {
    weights.whyUntrainable =
        concat("the exporter folded a batch norm in training mode into the node ",
               printable(node.name), "; export the module with optimize=False");
  } else if (node.op.type == "BatchNormalization" &&
             !llvm::StringRef(call.argument(kMomentum)).getAsDouble(momentum)) {
    node.attributes["training_mode"] = int64_t{1};
    node.attributes["momentum"] = 1 - momentum;
  }
}

// The optimizer takes attention's Dropout node for one in evaluation mode, and removes it.
void restoreAttentionDropout(const RecordedGraph& recorded, Node& node, ModelWeights& weights) {
  constexpr size_t kRate = 4;
  const TorchCall& call = recorded.callOf(node);
  double rate = 0;
  if (call.op != "scaled_dot_product_attention" ||
      llvm::StringRef(call.argument(kRate)).getAsDouble(rate) || !(rate > 0 && rate < 1)) {
    return;
  }
  const Node* lastProduct = nullptr;
  for (const Node* member : recorded.groupOf(node)) {
    if (member->op.type == "Dropout") return;
    if (member->op.type == "MatMul") lastProduct = member;
  }
  if (lastProduct == &node) node.dropoutRate = rate;
  if (lastProduct != nullptr) return;
  weights.whyUntrainable =
      concat("the exporter left out the dropout of the attention ", printable(node.name),
             "; export the module with an opset below 23");
}

void refuseWhatOnnxLacks(const TorchCall& call, const Node& node, ModelWeights& weights) {
  constexpr size_t kScalesByFrequency = 3, kRunningMean = 3, kUsesOwnStatistics = 5;
  const char* option = nullptr;
  if (call.op == "embedding" && call.argument(kScalesByFrequency) == "True") {
    option = "scale_grad_by_freq";
  } else if (call.op == "instance_norm" && call.argument(kRunningMean).starts_with('%') &&
             call.argument(kUsesOwnStatistics) == "True") {
    option = "track_running_stats";
  }
  if (option == nullptr) return;
  weights.whyUntrainable = concat("the module of the node ", printable(node.name), " has ", option,
                                  ", which is not supported; export it without that");
}

bool isDetach(const std::string& read) { return stemOf(read) == "detach"; }

// The exporter removes `detach`, and its readers read what it read.
void restoreDetach(const Signature& signature, const RecordedGraph& recorded, Node& node,
                   ModelWeights& weights) {
  const TorchCall& call = recorded.callOf(node);
  const std::vector<std::string> vanished = recorded.vanishedReads(node);
  const bool isPlain = llvm::all_of(call.reads, isDetach);
  const bool keepsOrder =
      recorded.groupOf(node).size() == 1 && call.reads.size() == node.operands.size() &&
      llvm::is_contained<llvm::StringRef>({"add", "sub", "mul", "div", "matmul", "cat"}, call.op);
  const std::vector<std::string> standIns = recorded.standIns(node);
  const auto others = llvm::count_if(vanished, [&](const std::string& read) {
    return !isDetach(read) && signature.tensorOf("%" + read) == nullptr;
  });
  if (!isPlain && !keepsOrder && (others > 0 || standIns.empty())) {
    weights.whyUntrainable =
        concat("the exporter removed a `detach` before the node ", printable(node.name),
               "; export the module with optimize=False");
  }
  for (size_t slot = 0; slot < node.operands.size(); ++slot) {
    const bool isDetached =
        isPlain || (keepsOrder ? isDetach(call.reads[slot])
                               : llvm::is_contained(standIns, node.operands[slot]));
    if (isDetached) node.detachedOperands.push_back(slot);
  }
}

}  // namespace

bool hasFoldedNorm(const TorchCall& call, const Node& node) {
  return llvm::StringRef(call.op).contains("batch_norm") && hasOptionalBias(node);
}

void restoreBiases(const Signature& signature, const RecordedGraph& recorded,
                   WeightEditor& editor) {
  constexpr size_t kBias = 2;
  for (Node& node : editor.graph().nodes) {
    if (!hasOptionalBias(node) || node.operands.size() != kBias) continue;
    const TorchCall& call = recorded.callOf(node);
    const std::optional<size_t> index = argumentAt(call, node, kBias);
    const std::string* bias = index ? signature.tensorOf(call.argument(*index)) : nullptr;
    const StoredArray* weight = editor.find(node.operands[1]);
    const bool isAddedApart = llvm::any_of(
        recorded.groupOf(node), [](const Node* member) { return member->op.type == "Add"; });
    if (bias == nullptr || weight == nullptr || weight->shape.size() < 2 || isAddedApart) continue;
    const int64_t count = resultChannelsOf(node, weight->shape);
    constexpr int64_t kMostChannels = 1 << 24;
    if (count > kMostChannels) continue;
    node.operands.push_back(editor.find(*bias) != nullptr ? *bias
                                                          : editor.addZeros(*bias, *weight, count));
  }
}

void restoreTraining(const Signature& signature, const RecordedGraph& recorded, Graph& graph,
                     ModelWeights& weights) {
  for (Node& node : graph.nodes) {
    const TorchCall& call = recorded.callOf(node);
    restoreBatchNorm(call, node, weights);
    restoreAttentionDropout(recorded, node, weights);
    refuseWhatOnnxLacks(call, node, weights);
    constexpr size_t kPadding = 2;
    if (int64_t row = 0; call.op == "embedding" && node.op.type == "Gather" &&
                         !llvm::StringRef(call.argument(kPadding)).getAsInteger(10, row) &&
                         row >= 0) {
      node.paddingRow = row;
    }
    if (call.op == "detach") {
      node.detachedOperands = {0};
    } else if (llvm::any_of(call.reads, isDetach) &&
               llvm::any_of(recorded.vanishedReads(node), isDetach)) {
      restoreDetach(signature, recorded, node, weights);
    }
  }
}

}  // namespace partita::onnx_import
