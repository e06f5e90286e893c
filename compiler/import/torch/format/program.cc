#include "compiler/import/torch/format/program.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"

namespace partita::torch_import {
namespace {

using Json = nlohmann::json;
using Kind = Operand::Kind;

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kStridedLayout = 7;

[[noreturn]] void refuseMalformed(const std::string& fault) {
  refuse("is malformed: ", fault, "; save the program again");
}

const Json::array_t& listOf(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const Json::object_t& fieldsOf(const Json& json) { return json.get_ref<const Json::object_t&>(); }
const std::string& textOf(const Json& json) { return json.get_ref<const std::string&>(); }

// Null if it is absent or null.
const Json* optionalField(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

int64_t integerOf(const Json& json) {
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  if (!json.is_number_integer() ||
      (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>()))) {
    refuseMalformed(concat("a ", json.type_name(), " stands where an integer of 64 bits must"));
  }
  return json.get<int64_t>();
}

std::optional<int64_t> optionalInteger(const Json& json, const char* key) {
  const Json* field = optionalField(json, key);
  return field != nullptr ? std::optional(integerOf(*field)) : std::nullopt;
}

double realOf(const Json& json) {
  if (json == "Infinity") return HUGE_VAL;
  if (json == "-Infinity") return -HUGE_VAL;
  return json == "NaN" ? std::nan("") : json.get<double>();
}

// The schema's unions are objects with one field.
const Json::object_t::value_type& choiceOf(const Json& json) {
  if (fieldsOf(json).size() != 1) refuseMalformed("a union has not one field");
  return *fieldsOf(json).begin();
}

Size sizeOf(const Json& json) {
  const auto& [kind, value] = choiceOf(json);
  if (kind == "as_int") return {integerOf(value)};
  const Json* hint = optionalField(value, "hint");
  return {0, textOf(value.at("expr_str")),
          hint != nullptr ? optionalInteger(*hint, "as_int") : std::nullopt};
}

TensorType tensorTypeOf(const Json& json) {
  TensorType type{.scalarType = integerOf(json.at("dtype")),
                  .offset = sizeOf(json.at("storage_offset")),
                  .isStrided = integerOf(json.at("layout")) == kStridedLayout,
                  .requiresGrad = json.value("requires_grad", false)};
  for (const Json& size : listOf(json.at("sizes"))) type.sizes.push_back(sizeOf(size));
  for (const Json& size : listOf(json.at("strides"))) type.strides.push_back(sizeOf(size));
  if (type.isStrided && type.sizes.size() != type.strides.size()) {
    refuseMalformed("a tensor has not one stride for each size");
  }
  if (const Json* device = optionalField(json, "device")) {
    type.device = textOf(device->at("type"));
    if (const int64_t index = optionalInteger(*device, "index").value_or(0); index > 0) {
      type.device += concat(":", index);
    }
  }
  return type;
}

Graph graphOf(const Json& json);
Operand operandOf(const Json& json);

Operand operandOf(std::string_view kind, const Json& value) {
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return {.kind = Kind::Tensor, .text = textOf(value.at("name"))};
  if (kind == "as_int") return {Kind::Integer, integerOf(value)};
  if (kind == "as_bool") return {Kind::Flag, integerOf(value)};
  if (kind == "as_float") return {.kind = Kind::Real, .real = realOf(value)};
  if (kind == "as_complex") {
    return {.kind = Kind::Complex,
            .items = {operandOf("as_float", value.at("real")),
                      operandOf("as_float", value.at("imag"))}};
  }
  if (kind == "as_string") return {.kind = Kind::Text, .text = textOf(value)};
  if (kind == "as_name") return {.kind = Kind::Number, .text = textOf(value)};
  if (kind == "as_scalar_type") return {Kind::Type, integerOf(value)};
  // The recorded results show what these do.
  if (kind == "as_device" || kind == "as_layout" || kind == "as_memory_format") return {Kind::Text};
  if (kind == "as_graph") {
    return {.kind = Kind::Graph, .graph = std::make_shared<Graph>(graphOf(value.at("graph")))};
  }
  if (kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" ||
      kind == "as_optional_tensor") {
    return operandOf(value);
  }
  if (!value.is_array() || !kind.ends_with('s')) return {Kind::Other};
  Operand list{Kind::List};
  kind.remove_suffix(1);
  for (const Json& item : value) list.items.push_back(operandOf(kind, item));
  return list;
}

Operand operandOf(const Json& json) {
  const auto& [kind, value] = choiceOf(json);
  return operandOf(kind, value);
}

// The entries are "key,path,class", and a module that is called again is "path@1".
std::string innermostModule(llvm::StringRef stack) {
  const llvm::StringRef last = stack.substr(stack.rfind(';') + 1);
  return last.split(',').second.rsplit(',').first.split('@').first.str();
}

Node nodeOf(const Json& json) {
  Node node{OpName::parse(textOf(json.at("target")))};
  for (const Json& input : listOf(json.at("inputs"))) {
    node.arguments.emplace_back(textOf(input.at("name")), operandOf(input.at("arg")));
  }
  for (const Json& output : listOf(json.at("outputs"))) {
    Operand result = operandOf(output);
    if (result.kind != Kind::List) node.results.push_back(result);
    node.results.insert(node.results.end(), result.items.begin(), result.items.end());
  }
  if (const Json* notes = optionalField(json, "metadata")) {
    node.module = innermostModule(notes->value("nn_module_stack", ""));
    node.stackTrace = notes->value("stack_trace", "");
  }
  return node;
}

Graph graphOf(const Json& json) {
  Graph graph;
  for (const Json& input : listOf(json.at("inputs"))) graph.inputs.push_back(operandOf(input));
  for (const Json& output : listOf(json.at("outputs"))) graph.outputs.push_back(operandOf(output));
  for (const Json& node : listOf(json.at("nodes"))) graph.nodes.push_back(nodeOf(node));
  for (const auto& [name, type] : fieldsOf(json.at("tensor_values"))) {
    graph.tensors[name] = tensorTypeOf(type);
  }
  if (const Json* integers = optionalField(json, "sym_int_values")) {
    for (const auto& [name, size] : fieldsOf(*integers)) graph.integers[name] = sizeOf(size);
  }
  return graph;
}

InputRole inputRoleOf(const Json& json) {
  using enum InputRole::Kind;
  const auto& [kind, spec] = choiceOf(json);
  if (kind == "user_input" || kind == "constant_input") return {User};
  if (kind == "parameter") return {Parameter, textOf(spec.at("parameter_name")), true};
  if (kind == "buffer") {
    return {Buffer, textOf(spec.at("buffer_name")), spec.at("persistent").get<bool>()};
  }
  if (kind == "tensor_constant") return {Constant, textOf(spec.at("tensor_constant_name"))};
  return {Other, kind};
}

OutputRole outputRoleOf(const Json& json) {
  using enum OutputRole::Kind;
  const auto& [kind, spec] = choiceOf(json);
  if (kind == "user_output") return {User};
  if (kind == "buffer_mutation") return {Write, textOf(spec.at("buffer_name"))};
  if (kind == "parameter_mutation") return {Write, textOf(spec.at("parameter_name"))};
  if (kind == "user_input_mutation") return {Write, textOf(spec.at("user_input_name")), true};
  return {Other, kind};
}

Program programOf(const Json& json) {
  if (const int64_t major = integerOf(json.at("schema_version").at("major"));
      major != kSchemaMajor) {
    refuse("has version ", major, " of torch.export's schema, and Partita reads version ",
           kSchemaMajor, "; ",
           major < kSchemaMajor ? "export it again with a later PyTorch"
                                : "export it with an earlier PyTorch");
  }
  const Json& module = json.at("graph_module");
  Program program{graphOf(module.at("graph"))};
  for (const Json& spec : listOf(module.at("signature").at("input_specs"))) {
    program.inputs.push_back(inputRoleOf(spec));
  }
  for (const Json& spec : listOf(module.at("signature").at("output_specs"))) {
    program.outputs.push_back(outputRoleOf(spec));
  }
  if (program.inputs.size() != program.graph.inputs.size() ||
      program.outputs.size() != program.graph.outputs.size()) {
    refuseMalformed("its signature does not fit its graph");
  }
  if (const Json* ranges = optionalField(json, "range_constraints")) {
    for (const auto& [expression, range] : fieldsOf(*ranges)) {
      program.ranges[expression] = {optionalInteger(range, "min_val"),
                                    optionalInteger(range, "max_val")};
    }
  }
  if (const Json* guards = optionalField(json, "guards_code")) guards->get_to(program.guards);
  if (const Json* dialects = optionalField(json, "verifiers")) {
    program.wasDecomposed = llvm::is_contained(listOf(*dialects), "ATEN");
  }
  return program;
}

template <class Read>
auto parse(std::string_view text, const std::string& where, Read read) {
  checkJsonDepth(text, where);
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    refuseMalformed(concat(where, ": ", printable(std::string_view(error.what()).substr(0, 200))));
  }
}

}  // namespace

DType elementTypeOf(int64_t scalarType) {
  static const std::map<int64_t, DType> kTypes = {
      {1, DType::U8},   {2, DType::I8},   {3, DType::I16}, {4, DType::I32},   {5, DType::I64},
      {6, DType::F16},  {7, DType::F32},  {8, DType::F64}, {12, DType::Bool}, {13, DType::BF16},
      {28, DType::U16}, {34, DType::U32}, {35, DType::U64}};
  if (const auto found = kTypes.find(scalarType); found != kTypes.end()) return found->second;
  if (scalarType >= 29 && scalarType <= 33) refuse("floats of 8 bits are not supported");
  refuse("the element type ", scalarType, " is unknown");
}

TensorType asPairs(TensorType type) {
  const auto twice = [](Size& size) {
    if (__builtin_mul_overflow(size.fixed, 2, &size.fixed))
      refuseMalformed("a stride is too large");
  };
  std::ranges::for_each(type.strides, twice);
  twice(type.offset);
  type.sizes.push_back({2});
  type.strides.push_back({1});
  type.scalarType = partTypeOf(type.scalarType);
  return type;
}

OpName OpName::parse(std::string_view target) {
  llvm::StringRef text = target;
  text.consume_front("torch.ops.");
  const auto [space, rest] = text.split('.');
  const auto [name, overload] = rest.split('.');
  return {space.str(), name.str(), overload.str()};
}

std::string OpName::toString() const {
  const bool isPlain = overload.empty() || overload == "default";
  return printable(space + (name.empty() ? "" : ".") + name + (isPlain ? "" : "." + overload));
}

const Operand* Node::find(std::string_view argument) const {
  for (const auto& [name, operand] : arguments) {
    if (name == argument) return &operand;
  }
  return nullptr;
}

const TensorType& Graph::typeOf(const std::string& tensor) const {
  const auto found = tensors.find(tensor);
  if (found == tensors.end()) refuse("the tensor ", printable(tensor), " has no recorded type");
  if (!found->second.isStrided) refuse("sparse tensors are not supported");
  return found->second;
}

Program parseProgram(std::string_view json) { return parse(json, "the graph", programOf); }

std::map<std::string, Payload> parsePayloads(std::string_view json, const std::string& where) {
  return parse(json, where, [](const Json& all) {
    std::map<std::string, Payload> payloads;
    for (const auto& [name, entry] : fieldsOf(all.at("config"))) {
      Payload& payload =
          payloads[name] = {textOf(entry.at("path_name")), entry.at("use_pickle").get<bool>()};
      if (!payload.isPickled) payload.type = tensorTypeOf(entry.at("tensor_meta"));
      if (isComplexType(payload.type.scalarType)) payload.type = asPairs(payload.type);
    }
    return payloads;
  });
}

}  // namespace partita::torch_import
