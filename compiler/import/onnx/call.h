#pragma once

#include <set>

#include "llvm/ADT/MapVector.h"

#include "compiler/import/arrays/known_values.h"
#include "compiler/import/onnx/storage.h"

namespace partita::onnx_import {

using Attributes = std::map<std::string, const Attribute*>;

// On an op: why the model is refused if anything reads its result.
constexpr llvm::StringLiteral kRefusalAttr = "partita.refusal";

// The parameters that a training step changes without a gradient, with their values so far.
using Statistics = llvm::MapVector<mlir::Operation*, Array>;

// One node as its translation sees it. It notes what is read, so that nothing is ignored.
class Call {
 public:
  struct Context {
    ir::Builder& builder;
    KnownValues& known;
    const Storage& storage;
    const std::optional<TrainingJob>& training;
    const std::string& producer;
    Statistics& statistics;
  };

  Call(const Context& context, const Node& node, int64_t opset,
       std::vector<std::optional<Array>> operands, Attributes attributes);

  ir::Builder& builder() const { return context_.builder; }
  KnownValues& known() const { return context_.known; }
  const std::optional<TrainingJob>& training() const { return context_.training; }
  const std::string& producer() const { return context_.producer; }
  Statistics& statistics() const { return context_.statistics; }
  // The ATen op that PyTorch's exporter made the node for, if the file says.
  std::string torchOp() const;
  int64_t opset() const { return opset_; }

  bool has(size_t operand) const;
  Array operand(size_t index);
  std::vector<Array> operands();
  const std::vector<Array>& sequence(size_t operand);
  const Array& tensorOrSequence(size_t operand);
  // Operands whose values must be known when compiling.
  ir::Tensor valueOf(size_t operand);
  ir::Tensor scalarOf(size_t operand);
  Dims integersOf(size_t operand);
  // What older opsets give as an attribute, and newer ones as an operand.
  std::optional<Dims> integersOf(const std::string& attribute, size_t operand);

  // T is one of Attribute's alternatives.
  template <class T>
  const T* find(const std::string& name) {
    const Attribute* attribute = take(name);
    if (attribute != nullptr && !std::holds_alternative<T>(*attribute)) {
      refuse("the attribute ", name, " is of the wrong type");
    }
    return std::get_if<T>(attribute);
  }
  template <class T>
  const T& required(const std::string& name) {
    const T* value = find<T>(name);
    if (value == nullptr) refuse("the attribute ", name, " is missing");
    return *value;
  }
  int64_t integer(const std::string& name, int64_t otherwise);
  double real(const std::string& name, double otherwise);
  bool flag(const std::string& name, bool otherwise = false);
  // One of `choices`, the first of which is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  // Takes an attribute that picks a float type for intermediate values, which are all f32 here.
  void acceptPrecision(const std::string& name);
  Array constant(const StoredArray& stored) const;

  // Marks the op that does the node's main work. By default that is the first result's.
  Array main(const Array& array);
  mlir::Value mainValue() const { return main_; }

  size_t resultCount() const { return node_.results.size(); }
  bool wants(size_t result) const;
  // For results after the first, which a translation returns.
  void give(size_t result, const Array& array);
  // Refuses an attribute or an operand that the translation passed over.
  void expectAllRead() const;
  // Does so too, and likewise for a result.
  std::vector<Array> finish(const Array& first);

 private:
  const Attribute* take(const std::string& name);

  const Context& context_;
  const Node& node_;
  int64_t opset_;
  std::vector<std::optional<Array>> operands_;
  std::set<size_t> readOperands_;
  Attributes attributes_;
  std::set<std::string> readAttributes_;
  std::map<size_t, Array> results_;
  mlir::Value main_;
};

}  // namespace partita::onnx_import
