#pragma once

#include <deque>
#include <functional>

#include "compiler/import/torch/format/program.h"
#include "compiler/import/torch/memory/gradient_flow.h"
#include "compiler/import/torch/memory/view.h"

namespace partita::torch_import {

// One of PyTorch's tensors: a place, whose value changes with each write to it or to an alias.
struct Tensor {
  Tensor* base = nullptr;  // Null if it owns its elements.
  Tensor* owner = nullptr;
  View view;
  bool isDetached = false;  // From its base.
  Array value;
  int64_t writes = 0;  // How many of the owner's `value` has seen.

  // Of an owner.
  const TensorType* recorded = nullptr;
  std::function<Array()> load;  // Until a tensor of the module is first read.
  bool isOfModule = false;
  Tensor* hiddenBase = nullptr;  // An owner whose elements it may share, in a way that is unknown.
  int64_t hiddenWrites = 0;
};

// Turns reads and writes of tensors that share elements into ops on values.
class Memory {
 public:
  explicit Memory(GradientFlow& gradients) : gradients_(gradients) {}

  Tensor* own(const Array& value, const TensorType* recorded);
  Tensor* viewOf(Tensor* base, View view, bool isDetached);
  // From now on it is refused to write to the new owner `made`, or to read it after `base` changed.
  void mayShare(Tensor* made, Tensor* base);

  Array read(Tensor* tensor);
  // If autograd does not record the write, the tensor's gradient goes where it went before.
  void write(Tensor* tensor, Array values, bool isRecorded);

 private:
  GradientFlow& gradients_;
  std::deque<Tensor> tensors_;
};

}  // namespace partita::torch_import
