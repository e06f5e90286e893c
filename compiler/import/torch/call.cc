#include "compiler/import/torch/call.h"

#include "base/support/text.h"
#include "ir/dialect/types.h"

namespace partita::torch_import {
namespace {

[[noreturn]] void refuseArgument(const std::string& name, const Argument* given, const char* kind) {
  if (given == nullptr) refuse("the argument ", name, " is missing");
  if (const Array* array = std::get_if<Array>(given); array != nullptr && array->rank() == 0) {
    refuse("the argument ", name,
           " depends on the values in a tensor, but must be known when compiling");
  }
  refuse("the argument ", name, " is not ", kind);
}

bool isEmptyList(const Argument* argument) {
  const Dims* list = std::get_if<Dims>(argument);
  return argument == nullptr || (list != nullptr && list->empty());
}

int categoryOf(DType type) { return isFloat(type) ? 2 : type == DType::Bool ? 0 : 1; }

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (categoryOf(a) != categoryOf(b)) return categoryOf(a) > categoryOf(b) ? a : b;
  if (byteWidth(a) != byteWidth(b)) return byteWidth(a) > byteWidth(b) ? a : b;
  return isFloat(a) ? DType::F32 : byteWidth(a) == 1 ? DType::I16 : DType::I64;
}

}  // namespace

Call::Call(const Context& context, std::string overload, std::map<std::string, Argument> arguments,
           std::vector<ResultType> results)
    : context_(context),
      overload_(std::move(overload)),
      arguments_(std::move(arguments)),
      types_(std::move(results)),
      results_(types_.size()) {
  std::erase_if(arguments_, [](const auto& entry) { return entry.second.index() == 0; });
  ignore({"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"});
}

const Argument* Call::take(const std::string& name) {
  read_.insert(name);
  const auto found = arguments_.find(name);
  return found == arguments_.end() ? nullptr : &found->second;
}

bool Call::has(const std::string& name) const { return arguments_.contains(name); }

bool Call::hasTensor(const std::string& name) const {
  return has(name) && std::holds_alternative<Array>(arguments_.at(name));
}

Array Call::tensor(const std::string& name) {
  const Argument* given = take(name);
  if (const Array* array = std::get_if<Array>(given)) return *array;
  refuseArgument(name, given, "a tensor");
}

std::optional<Array> Call::optionalTensor(const std::string& name) {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

Array Call::operand(const std::string& name, DType type) {
  if (hasTensor(name)) return cast(tensor(name), type);
  const DType held = ir::computeTypeFor(type);
  const ir::Scalar number = std::holds_alternative<double>(has(name) ? arguments_.at(name) : 0.0)
                                ? ir::realAs(held, real(name))
                                : ir::integerAs(held, integer(name));
  return Array::of(builder(), type, {held, {}, {number}});
}

// Numbers yield to tensors, and tensors without dimensions to others, unless they are of a higher
// category.
DType Call::promoted(const std::vector<std::string>& names) const {
  std::optional<DType> byStanding[3];
  for (const std::string& name : names) {
    if (!has(name)) continue;
    const Argument& given = arguments_.at(name);
    const Array* array = std::get_if<Array>(&given);
    const DType type = array != nullptr                        ? array->type
                       : std::holds_alternative<double>(given) ? DType::F32
                       : std::holds_alternative<bool>(given)   ? DType::Bool
                                                               : DType::I64;
    std::optional<DType>& joint = byStanding[array == nullptr ? 2 : array->rank() == 0 ? 1 : 0];
    joint = promote(joint.value_or(type), type);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& type : byStanding) {
    if (type && (!result || categoryOf(*type) > categoryOf(*result))) result = type;
  }
  if (!result) refuse("has no operands");
  return *result;
}

OptionalArrays Call::optionalTensors(const std::string& name) {
  const Argument* given = take(name);
  if (const auto* list = std::get_if<OptionalArrays>(given)) return *list;
  if (!isEmptyList(given)) refuseArgument(name, given, "a list of tensors");
  return {};
}

std::vector<Array> Call::tensors(const std::string& name) {
  std::vector<Array> all;
  for (const std::optional<Array>& array : optionalTensors(name)) {
    if (!array) refuse("the argument ", name, " holds None");
    all.push_back(*array);
  }
  return all;
}

int64_t Call::integer(const std::string& name, std::optional<int64_t> otherwise) {
  const Argument* given = take(name);
  if (given == nullptr && otherwise) return *otherwise;
  if (const auto* number = std::get_if<int64_t>(given)) return *number;
  if (const auto* truth = std::get_if<bool>(given)) return *truth ? 1 : 0;
  refuseArgument(name, given, "an integer");
}

double Call::real(const std::string& name, std::optional<double> otherwise) {
  const Argument* given = take(name);
  if (given == nullptr && otherwise) return *otherwise;
  if (const auto* number = std::get_if<double>(given)) return *number;
  return static_cast<double>(integer(name));
}

bool Call::flag(const std::string& name, std::optional<bool> otherwise) {
  return integer(name, otherwise) != 0;
}

std::string Call::text(const std::string& name, std::optional<std::string> otherwise) {
  const Argument* given = take(name);
  if (given == nullptr && otherwise) return *otherwise;
  if (const auto* words = std::get_if<std::string>(given)) return *words;
  refuseArgument(name, given, "a string");
}

Dims Call::integers(const std::string& name) {
  const Argument* given = take(name);
  if (given == nullptr) return {};
  if (const Dims* list = std::get_if<Dims>(given)) return *list;
  return {integer(name)};
}

std::vector<double> Call::reals(const std::string& name) {
  if (const auto* list = std::get_if<std::vector<double>>(take(name))) return *list;
  const Dims whole = integers(name);
  return {whole.begin(), whole.end()};
}

Dims Call::integers(const std::string& name, size_t count, std::optional<int64_t> otherwise) {
  Dims list = integers(name);
  if (list.empty() && otherwise) list = {*otherwise};
  if (list.size() == 1) list = Dims(count, list.front());
  if (list.size() != count) refuse(name, " is ", toString(list), ", not ", count, " numbers");
  return list;
}

void Call::ignore(const std::vector<std::string>& names) {
  read_.insert(names.begin(), names.end());
}

Array Call::main(const Array& array) {
  main_ = array.value;
  return array;
}

const ResultType& Call::recorded(size_t result) const {
  if (result >= types_.size()) refuse("has too few results");
  return types_[result];
}

void Call::give(size_t result, const Array& array) {
  if (result < results_.size()) results_[result] = array;
}

void Call::overwrite(const std::string& name, const Array& array) { overwritten_[name] = array; }

OptionalArrays Call::finish(const Array& first) {
  for (const auto& [name, argument] : arguments_) {
    if (!read_.contains(name)) refuse("the argument ", printable(name), " is not supported");
  }
  give(0, first);
  if (!main_) main_ = first.value;
  for (size_t result = 0; result < results_.size(); ++result) {
    if (wants(result) && !results_[result]) refuse("result ", result, " is not supported");
  }
  return results_;
}

}  // namespace partita::torch_import
