#pragma once

#include <filesystem>

#include "base/checkpoints/module_names.h"
#include "base/support/files.h"
#include "compiler/import/held_weights.h"
#include "compiler/import/import_request.h"
#include "ir/dialect/dialect.h"

namespace partita {

// A parameter, a buffer or a constant of an exported program, in its caller's memory.
struct HeldTensor {
  // Its names in the program's signature. A tied weight has several, and goes by the first.
  std::vector<std::string> names;
  DType type = DType::F32;
  Shape shape;
  bool isTrained = false;
  std::optional<std::string_view> bytes;  // Row-major. None on the meta device.
  std::shared_ptr<const void> owner;      // Keeps the bytes.
};

// What a .pt2 file holds.
struct HeldProgram {
  std::string name;  // For messages.
  std::string json;  // In the form of the file's models/model.json.
  std::vector<HeldTensor> tensors;
};

// What became of a parameter, a buffer or a constant.
struct ImportedTensor {
  enum class Use {
    Unused,
    Constant,   // Its values are part of the graph.
    Parameter,  // Trained or frozen.
    State,      // A parameter that a training step updates without a gradient.
  };

  std::vector<std::string> names;  // The first is its label in the graph.
  Use use = Use::Unused;
};

// One of the flattened inputs or outputs of the module's call.
struct ImportedPort {
  enum class Kind {
    Tensor,
    Empty,     // A tensor without elements, which the graph does not have.
    Constant,  // A number, a string or None, which was fixed at the export.
  };

  Kind kind = Kind::Tensor;
  std::string name;  // A tensor's label in the graph.
  DType type = DType::F32;
  Shape shape;
};

struct TorchImport {
  std::vector<ImportedTensor> tensors;  // In the order of a HeldProgram's.
  std::vector<ImportedPort> inputs, outputs;
  std::map<std::string, int64_t> dims;  // The symbolic dimensions that were bound.
  ModuleNames moduleNames;
  HeldWeights heldWeights;
  // Holds the weights that the file has not as arrays. It must outlive the graph's use.
  std::shared_ptr<TemporaryFolder> scratch;
  std::vector<std::string> steps;  // See graph_summary.h.
};

// These fill an empty graph.
TorchImport importTorch(const std::filesystem::path& file, const ImportRequest& options,
                        mlir::ModuleOp graph);
TorchImport importTorch(const HeldProgram& program, const ImportRequest& options,
                        mlir::ModuleOp graph);

// Whether the importer takes an op such as "aten.add_.Tensor" as it is.
bool translatesTorchOp(std::string_view op);

}  // namespace partita
