#pragma once

// What an ONNX file computes, as a line for each node. Weight checkpoints keep a summary of these,
// so a change to their wording makes old runs refuse to resume. They come from the file and not
// from the imported graph, which differs between releases, and leave out all that another batch
// size, sequence length or rate of dropout changes.

#include "compiler/import/onnx/storage.h"
#include "ir/dialect/dialect.h"

namespace partita::onnx_import {

class StepList {
 public:
  // Takes the model as the file has it, before any edit.
  StepList(const Model& model, const Storage& storage);

  // Scalars that became parameters of `imported` are weights, and so no settings.
  std::vector<std::string> linesFor(mlir::ModuleOp imported) const;

 private:
  struct Setting {
    std::string text;
    std::optional<std::string> array;  // That holds the value, if one does.
  };

  void add(const Graph& graph, const Storage& storage);
  void addScalar(const std::string& name, const StoredArray& array, const Storage& storage);
  void addAttribute(const Node& node, const std::string& name, const Attribute& value,
                    const Storage& storage, std::vector<Setting>& settings);

  std::vector<std::pair<std::string, std::vector<Setting>>> steps_;
  std::map<std::string, Setting> scalars_;
};

}  // namespace partita::onnx_import
