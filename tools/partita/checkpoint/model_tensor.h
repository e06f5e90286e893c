#pragma once

#include <functional>
#include <string>

#include "base/checkpoints/reader.h"

namespace partita::checkpoint {

// A tensor to export, wherever its values are.
struct ModelTensor {
  std::string name;
  Shape shape;
  DType originalType = DType::F32, type = DType::F32;  // As in SavedTensor.
  bool isStacked = false;
  // As CheckpointReader::read.
  std::function<void(const Slice& wanted, Range part, std::byte* into)> read;

  void readRun(Range elements, std::byte* into) const {
    read(Slice::whole(elementCount(shape)), elements, into);
  }
};

inline ModelTensor modelTensorOf(CheckpointReader& checkpoint, const SavedTensor& saved) {
  const auto read = [&checkpoint, &saved](const Slice& wanted, Range part, std::byte* into) {
    checkpoint.read(saved, wanted, part, into);
  };
  return {saved.name, saved.shape, saved.originalType, saved.type, saved.isStacked, read};
}

}  // namespace partita::checkpoint
