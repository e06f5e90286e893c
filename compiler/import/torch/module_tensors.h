#pragma once

#include <set>

#include "compiler/import/torch/call.h"
#include "compiler/import/torch/format/stored_tensor.h"
#include "compiler/import/torch/memory/memory.h"

namespace partita::torch_import {

// The parameters, buffers and constants of a module, in the graph.
class ModuleTensors {
 public:
  // `changing` are those that the program is known to write, by their places in `stored`.
  ModuleTensors(const std::vector<StoredTensor>& stored, const std::set<size_t>& changing,
                const Call::Context& context, Memory& memory);

  // It enters the graph when it is first read.
  Tensor* declare(const InputRole& role, const TensorType& recorded);
  Tensor* find(const std::string& name) const;

  // Those that were taken for fixed values and then written. The graph must then be made again.
  std::set<size_t> findMistaken() const;
  // In training, gives the graph an output for the next value of each that was written.
  void addState();
  // Once unused ops are gone: tells the parameters where their values lie, and fills in `result`.
  void finish(mlir::ModuleOp graph, TorchImport& result) const;

 private:
  struct Entry {
    Tensor* tensor = nullptr;
    bool isParameter = false;
    std::vector<std::string> savedNames;
    mlir::Value source;
    bool isFolded = false;  // The graph relies on the values that it has now.

    bool isWritten() const { return tensor != nullptr && tensor->writes > 0; }
  };

  Array load(size_t index);
  bool isConstant(size_t index) const;
  bool isTrained(size_t index) const;
  ir::Tensor fold(size_t index);
  void refuseSharedMemory() const;

  const std::vector<StoredTensor>& stored_;
  const std::set<size_t>& changing_;
  const Call::Context& context_;
  Memory& memory_;
  std::vector<Entry> entries_;
  std::map<std::string, size_t> places_;
};

}  // namespace partita::torch_import
