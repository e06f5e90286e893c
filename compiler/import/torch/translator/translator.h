#pragma once

#include "llvm/ADT/StringSet.h"

#include "compiler/import/arrays/doubles.h"
#include "compiler/import/torch/memory/strides.h"
#include "compiler/import/torch/module_tensors.h"
#include "compiler/import/torch/op_names.h"
#include "compiler/import/torch/refusals.h"
#include "compiler/import/torch/symbols/numbers.h"
#include "compiler/import/torch/symbols/symbols.h"

namespace partita::torch_import {

// What a name in a graph stands for. It is neither where a refused op left it without a shape.
struct Value {
  Tensor* tensor = nullptr;  // Also for a number that depends on data, as `item` gives.
  std::optional<Number> number;

  bool isLost() const { return tensor == nullptr && !number; }
};

using Values = std::vector<Value>;

// One run through the program's graph, or through that of a region.
struct Frame {
  const Graph& graph;
  bool recordsGradients = true;
  llvm::StringMap<Value> values;
  llvm::StringSet<> read;

  const Value& valueOf(const std::string& name) const;
};

// Turns an exported program into a graph. It goes on after a refused op, to find all the others.
class Translator {
 public:
  Translator(const Program& program, const std::vector<StoredTensor>& tensors,
             const std::set<size_t>& changing, const ImportRequest& options, mlir::ModuleOp graph);

  // Returns the tensors to add to `changing`. If there are any, start again with an empty graph.
  std::set<size_t> run(TorchImport& result);

 private:
  // ports.cc
  Value addInput(const Operand& input, const InputRole& role, TorchImport& result);
  void addOutputs(const Values& values, TorchImport& result);
  void writeOutputs(const Values& values);

  // translator.cc
  Values translateGraph(Frame& frame);
  Values translateNode(const Node& node, Frame& frame);
  Values dispatch(const Node& node, const Treatment& treatment, Frame& frame);
  Values standInFor(const Node& node, const Treatment& treatment, const Frame& frame);
  void raiseLiveRefusals();

  // calls.cc
  std::optional<ResultType> recordedTypeOf(const Operand& tensor, const Frame& frame) const;
  std::vector<ResultType> resultTypesOf(const Node& node, const Frame& frame) const;
  Geometry geometryOf(const TensorType& type) const;
  Array arrayOf(const Operand& operand, const Frame& frame);
  Argument argumentOf(const Operand& operand, const Frame& frame);
  std::map<std::string, Argument> argumentsOf(const Node& node, const Frame& frame);
  mlir::Operation* lastOp() const;
  void nameMainOp(mlir::Operation* previous, llvm::function_ref<bool(mlir::Operation*)> isMain);
  Values translateOp(const Node& node, const Treatment& treatment, const Frame& frame);
  Array settle(Array array, const ResultType& recorded, const OptionalArrays& operands);
  bool returnsItsArgument(const Node& node, const Treatment& treatment, const Frame& frame) const;
  void learnLengthOfSlice(const Node& node, const ViewOp& op, const Frame& frame);
  Values translateView(const Node& node, const Treatment& treatment, const Frame& frame);

  // regions.cc
  Values translateRegion(const Node& node, const Frame& frame);
  Values translateBranches(const Node& node, const Frame& frame);
  Values enter(const Graph& graph, const Values& arguments, bool recordsGradients);

  // numbers.cc
  Value valueOf(const Operand& operand, const Frame& frame) const;
  Value calculate(const Node& node, const Frame& frame);
  Value query(const Node& node, const Frame& frame);
  void checkAssertion(const Node& node, const Frame& frame);

  const Program& program_;
  mlir::ModuleOp graph_;
  ir::Builder builder_;
  KnownValues known_;
  Call::Context context_;
  Symbols symbols_;
  GradientFlow gradients_;
  Memory memory_;
  ModuleTensors module_;
  Doubles doubles_;
  OpNames names_;
  llvm::DenseSet<mlir::Operation*> mainOps_;
  Refusals refusals_;
  std::vector<mlir::Value> standIns_;  // For the results of refused ops.
  bool mustRefuse_ = false;            // Even if no output depends on a stand-in.
};

// The tensor that an op's first argument names.
const Operand& firstTensorOf(const Node& node);

}  // namespace partita::torch_import
