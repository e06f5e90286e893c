#pragma once

#include <set>
#include <variant>

#include "base/program/training.h"
#include "compiler/import/arrays/known_values.h"

namespace partita::torch_import {

using namespace arrays;

using OptionalArrays = std::vector<std::optional<Array>>;
// The first alternative is None. Lists of flags count as integers, and an empty list is `Dims`.
using Argument = std::variant<std::monostate, bool, int64_t, double, std::string, DType, Array,
                              Dims, std::vector<double>, OptionalArrays>;

// What PyTorch recorded of a result.
struct ResultType {
  DType type = DType::F32;
  Shape shape;
  bool isRead = false;
};

// One call of an ATen op, as its translation sees it. Arguments go by the names in the op's schema,
// and one that has its default may be absent. It notes what is read, so that nothing is ignored.
//
// Translations see only values. The translator makes `add_` from `add`, follows views, checks each
// result's shape, and casts it to its recorded type.
class Call {
 public:
  struct Context {
    ir::Builder& builder;
    KnownValues& known;
    const std::optional<TrainingJob>& training;
  };

  Call(const Context& context, std::string overload, std::map<std::string, Argument> arguments,
       std::vector<ResultType> results);

  ir::Builder& builder() const { return context_.builder; }
  KnownValues& known() const { return context_.known; }
  const std::optional<TrainingJob>& training() const { return context_.training; }
  // "dim_IntList" for aten.sum.dim_IntList.
  const std::string& overload() const { return overload_; }

  // Whether it is given, and not None.
  bool has(const std::string& name) const;
  bool hasTensor(const std::string& name) const;
  Array tensor(const std::string& name);
  std::optional<Array> optionalTensor(const std::string& name);
  // A tensor or a number, cast to `type`.
  Array operand(const std::string& name, DType type);
  // The type in which PyTorch combines these tensors and numbers.
  DType promoted(const std::vector<std::string>& names) const;
  std::vector<Array> tensors(const std::string& name);
  OptionalArrays optionalTensors(const std::string& name);

  // Without `otherwise`, these refuse an argument that is absent or None.
  int64_t integer(const std::string& name, std::optional<int64_t> otherwise = {});
  double real(const std::string& name, std::optional<double> otherwise = {});
  bool flag(const std::string& name, std::optional<bool> otherwise = {});
  std::string text(const std::string& name, std::optional<std::string> otherwise = {});
  // These are empty for one that is absent or None.
  Dims integers(const std::string& name);
  std::vector<double> reals(const std::string& name);
  // As `int[2] stride`: one number stands for all, and `otherwise` for an empty list.
  Dims integers(const std::string& name, size_t count, std::optional<int64_t> otherwise = {});
  // For arguments that change no value, or that the recorded results already show.
  void ignore(const std::vector<std::string>& names);

  // Marks the op that does the call's main work. By default that is the first result's.
  Array main(const Array& array);
  mlir::Value mainValue() const { return main_; }

  // A list of tensors counts as so many results.
  size_t resultCount() const { return types_.size(); }
  DType type(size_t result = 0) const { return recorded(result).type; }
  const Shape& shape(size_t result = 0) const { return recorded(result).shape; }
  bool wants(size_t result) const { return result < types_.size() && types_[result].isRead; }
  // For results after the first, which a translation returns.
  void give(size_t result, const Array& array);
  // For an op that changes an argument beside its results, as a batch norm does its statistics.
  void overwrite(const std::string& name, const Array& array);
  const std::map<std::string, Array>& overwritten() const { return overwritten_; }

  // Refuses an argument or a wanted result that the translation passed over.
  OptionalArrays finish(const Array& first);

 private:
  const Argument* take(const std::string& name);
  const ResultType& recorded(size_t result) const;

  const Context& context_;
  std::string overload_;
  std::map<std::string, Argument> arguments_;
  std::vector<ResultType> types_;
  std::set<std::string> read_;
  OptionalArrays results_;
  std::map<std::string, Array> overwritten_;
  mlir::Value main_;
};

}  // namespace partita::torch_import
