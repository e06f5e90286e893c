#pragma once

// What PyTorch's default exporter writes into `metadata_props`.

#include <set>

#include "compiler/import/onnx/format/model.h"

namespace partita::onnx_import {

// The module's tensors, under their names in the module.
struct Signature {
  enum class Kind { Parameter, SavedBuffer, Constant };

  std::map<std::string, Kind> tensors;
  std::map<std::string, std::string> placeholders;  // The names that calls know them by.
  std::set<std::string> updated;                    // Buffers that `forward` changes.

  bool isParameter(const std::string& name) const;
  // The tensor that an argument such as `%p_fc_weight` is, or null.
  const std::string* tensorOf(const std::string& argument) const;
};

// Empty if the graph has none.
Signature signatureOf(const Graph& graph);

// The call of an ATen op that a node was made for, perhaps among other nodes.
struct TorchCall {
  std::string name;                    // Of its result. Empty if nothing is recorded.
  std::string op;                      // Such as `linear`.
  std::vector<std::string> arguments;  // The positional ones, as written.
  std::vector<std::string> reads;      // The values in any argument, without their `%`.
  std::vector<std::string> modules;    // Those that were running, the outermost first.

  std::string argument(size_t index) const;
};

TorchCall torchCallOf(const Node& node);

// The values that went into an initializer that the exporter computed.
std::vector<std::string> foldedFrom(const Graph& graph, const std::string& initializer);

}  // namespace partita::onnx_import
