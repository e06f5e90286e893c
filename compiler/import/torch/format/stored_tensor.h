#pragma once

#include "base/program/manifest.h"
#include "compiler/import/torch/import_torch.h"

namespace partita::torch_import {

// A tensor of the module, in memory or in a file. Its bytes span its first to its last element.
struct StoredTensor : HeldTensor {
  Shape strides;                   // Empty if it is row-major.
  std::optional<FilePlace> place;  // Of its bytes.
  std::string fault;               // Why it cannot be read, if it cannot.

  // `copy` holds the result, if the bytes are in another order.
  std::string_view rowMajorBytes(std::string& copy) const;
};

}  // namespace partita::torch_import
