#pragma once

// Which of the module's tensors each operand stands for. An initializer's own name does not say:
// the exporter keeps one of all equal tensors. The recorded call of the node that reads it does.

#include "compiler/import/onnx/weights/torch_record.h"
#include "compiler/import/onnx/weights/weight_editor.h"

namespace partita::onnx_import {

// The graph's nodes with their calls.
class RecordedGraph {
 public:
  struct Removals {
    std::set<std::string> merged;  // Results that also stand for another call's equal one.
    bool hasArithmetic = false;    // Such as adding 0.
  };

  RecordedGraph(const Signature& signature, const Graph& graph);

  const TorchCall& callOf(const Node& node) const { return calls_[&node - graph_.nodes.data()]; }
  // All that were made for the same call.
  std::vector<const Node*> groupOf(const Node& node) const;
  // What the call read, but none of its nodes does under that name; and the reverse, without
  // initializers. The exporter removed the first, and the second took their place.
  std::vector<std::string> vanishedReads(const Node& node) const;
  std::vector<std::string> standIns(const Node& node) const;
  Removals removals() const;
  // Whether any call has the tensor as an argument.
  bool isRead(const std::string& tensor) const { return read_.contains(tensor); }

 private:
  const Graph& graph_;
  std::vector<TorchCall> calls_;
  std::map<std::string, std::vector<const Node*>> groups_;
  std::set<std::string> read_;
};

struct Use {
  // How the initializer holds the tensor. A part is some of its elements, perhaps repeated.
  enum class Form { Same, Transposed, Flat, Part, Exponential, Broadcast };

  Node* node = nullptr;
  size_t slot = 0;
  std::string tensor;  // Empty for a constant.
  Form form = Form::Same;
  std::string whyLost;  // Set if it depends on the tensor in a way that is not recorded.

  std::string& operand() const { return node->operands[slot]; }
};

// For each operand of the main graph that is a floating initializer, one, or one for each parameter
// that was lost in it.
std::vector<Use> findUses(const Signature& signature, const RecordedGraph& recorded,
                          const WeightEditor& editor);

// The argument of the call that an operand of one of its nodes holds, for the ops that have
// weights.
std::optional<size_t> argumentAt(const TorchCall& call, const Node& node, size_t slot);

// The stems of the names of an initializer and of the calls that it was computed by.
std::set<std::string> stepsOf(const Signature& signature, const Graph& graph,
                              const std::string& initializer);

}  // namespace partita::onnx_import
