#pragma once

#include <filesystem>

#include "base/checkpoints/module_names.h"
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

// Whether the importer takes an op such as "aten.add_.Tensor" as it is.
bool translatesTorchOp(std::string_view op);

}  // namespace partita
