// The one file that sees ONNX's protobuf classes.

#include "compiler/import/onnx/format/model.h"

#include "google/protobuf/stubs/logging.h"
#include "onnx/onnx_pb.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/onnx/format/wire.h"

namespace partita::onnx_import {
namespace {

// Fields that are newer than Debian's classes.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;
constexpr int kNodeMetadataField = 9;
constexpr int kGraphMetadataField = 16;
constexpr int kValueMetadataField = 4;

std::vector<std::string> newerFields(const google::protobuf::UnknownFieldSet& fields, int number) {
  std::vector<std::string> found;
  for (int index = 0; index < fields.field_count(); ++index) {
    const google::protobuf::UnknownField& field = fields.field(index);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      found.push_back(field.length_delimited());
    }
  }
  return found;
}

template <class Proto>
Metadata metadataOf(const Proto& proto, int field) {
  Metadata metadata;
  for (const std::string& bytes : newerFields(proto.unknown_fields(), field)) {
    onnx::StringStringEntryProto entry;
    if (!entry.ParseFromString(bytes))
      refuse("the metadata of ", printable(proto.name()), " is damaged");
    metadata[entry.key()] = entry.value();
  }
  return metadata;
}

std::string plainDomain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Proto>
OpKey keyOf(const Proto& proto, const std::string& type, int overloadField) {
  const std::vector<std::string> overloads = newerFields(proto.unknown_fields(), overloadField);
  return {plainDomain(proto.domain()), type, overloads.empty() ? "" : overloads.back()};
}

template <class Proto>
std::optional<int64_t> opsetOf(const Proto& proto) {
  for (const onnx::OperatorSetIdProto& opset : proto.opset_import()) {
    if (plainDomain(opset.domain()).empty()) return opset.version();
  }
  return std::nullopt;
}

// Names go into JSON and into generated source.
std::string checkedName(const std::string& name) {
  if (!isUtf8(name)) refuse("the name ", printable(name), " is not UTF-8; export the model again");
  return name;
}

// Keeps the low `width` bytes of each value.
template <class Values>
std::string laidOut(const Values& values, size_t width) {
  std::string bytes;
  for (const auto value : values) bytes.append(reinterpret_cast<const char*>(&value), width);
  return bytes;
}

std::string listedValues(const onnx::TensorProto& proto) {
  switch (proto.data_type()) {
    case onnx::TensorProto::FLOAT:
      return laidOut(proto.float_data(), 4);
    case onnx::TensorProto::DOUBLE:
      return laidOut(proto.double_data(), 8);
    case onnx::TensorProto::INT64:
      return laidOut(proto.int64_data(), 8);
    case onnx::TensorProto::UINT32:
      return laidOut(proto.uint64_data(), 4);
    case onnx::TensorProto::INT32:
      return laidOut(proto.int32_data(), 4);
    case onnx::TensorProto::BOOL:
    case onnx::TensorProto::INT8:
    case onnx::TensorProto::UINT8:
      return laidOut(proto.int32_data(), 1);
    default:
      return laidOut(proto.int32_data(), 2);
  }
}

StoredArray convert(const onnx::TensorProto& proto) {
  if (proto.has_segment()) {
    refuse("the tensor ", printable(proto.name()), " is stored in segments; save it whole");
  }
  StoredArray array{
      checkedName(proto.name()), proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    auto& external = array.data.emplace<StoredArray::External>();
    for (const auto& entry : proto.external_data()) external[entry.key()] = entry.value();
  } else if (proto.has_raw_data()) {
    array.data = rangeInFile(proto.raw_data());
  } else {
    array.data = listedValues(proto);
  }
  return array;
}

Graph convert(const onnx::GraphProto& proto);

Attribute convert(const onnx::AttributeProto& proto) {
  if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return double{proto.f()};
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case onnx::AttributeProto::TENSOR:
      return convert(proto.t());
    case onnx::AttributeProto::GRAPH:
      return std::make_shared<const Graph>(convert(proto.g()));
    default:
      return {};
  }
}

Node convert(const onnx::NodeProto& proto) {
  Node node{.name = proto.name(),
            .op = keyOf(proto, proto.op_type(), kNodeOverloadField),
            .operands = {proto.input().begin(), proto.input().end()},
            .results = {proto.output().begin(), proto.output().end()},
            .metadata = metadataOf(proto, kNodeMetadataField)};
  std::erase_if(node.metadata, [](const auto& entry) {
    return entry.first != kTorchCallKey && entry.first != kTorchScopesKey;
  });
  // Unlike a position, a result's name outlives edits elsewhere in the model.
  if (node.name.empty()) {
    node.name = node.op.type + "_" + (node.results.empty() ? "" : node.results.front());
  }
  checkedName(node.name);
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
    if (!node.attributes.emplace(attribute.name(), convert(attribute)).second) {
      refuse("node ", printable(node.name), " has the attribute ", printable(attribute.name()),
             " twice");
    }
  }
  return node;
}

Port convert(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  Port port{checkedName(proto.name()), type.elem_type()};
  if (!type.has_shape()) return port;
  port.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      port.shape->emplace_back(dim.dim_value());
    } else if (!dim.dim_param().empty() && dim.dim_param() != "?") {
      port.shape->emplace_back(checkedName(dim.dim_param()));
    } else {
      port.shape->emplace_back(concat(port.name, ".", port.shape->size()));
    }
  }
  return port;
}

Graph convert(const onnx::GraphProto& proto) {
  if (proto.sparse_initializer_size() > 0) {
    refuse("the initializer ", printable(proto.sparse_initializer(0).values().name()),
           " is sparse; save it as a dense tensor");
  }
  Graph graph{.metadata = metadataOf(proto, kGraphMetadataField)};
  for (const onnx::TensorProto& tensor : proto.initializer()) {
    if (!graph.initializers.emplace(tensor.name(), convert(tensor)).second) {
      refuse("two initializers are named ", printable(tensor.name()));
    }
  }
  for (const onnx::ValueInfoProto& input : proto.input()) {
    if (!graph.initializers.contains(input.name())) graph.inputs.push_back(convert(input));
  }
  for (const onnx::ValueInfoProto& output : proto.output()) {
    graph.outputs.push_back(convert(output));
  }
  for (const onnx::ValueInfoProto& value : proto.value_info()) {
    if (!graph.initializers.contains(value.name())) continue;
    graph.valueMetadata[value.name()] = metadataOf(value, kValueMetadataField);
  }
  for (const onnx::NodeProto& node : proto.node()) graph.nodes.push_back(convert(node));
  return graph;
}

LocalFunction convert(const onnx::FunctionProto& proto) {
  LocalFunction function{.opset = opsetOf(proto)};
  for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
  for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
  for (const onnx::NodeProto& node : proto.node()) function.body.nodes.push_back(convert(node));
  for (const std::string& bytes : newerFields(proto.unknown_fields(), kFunctionDefaultsField)) {
    onnx::AttributeProto attribute;
    if (!attribute.ParseFromString(bytes)) {
      refuse("the function ", printable(proto.name()), " is damaged");
    }
    function.defaults[attribute.name()] = convert(attribute);
  }
  return function;
}

}  // namespace

DType elementTypeOf(int64_t number) {
  struct Known {
    const char* name;
    std::optional<DType> type;
  };
  // uint64 is missing since comparing or dividing it as int64 would be wrong.
  static constexpr Known kTypes[] = {{"undefined"},
                                     {"float", DType::F32},
                                     {"uint8", DType::U8},
                                     {"int8", DType::I8},
                                     {"uint16", DType::U16},
                                     {"int16", DType::I16},
                                     {"int32", DType::I32},
                                     {"int64", DType::I64},
                                     {"string"},
                                     {"bool", DType::Bool},
                                     {"float16", DType::F16},
                                     {"double", DType::F64},
                                     {"uint32", DType::U32},
                                     {"uint64"},
                                     {"complex64"},
                                     {"complex128"},
                                     {"bfloat16", DType::BF16}};
  const bool isListed = number >= 0 && number < std::ssize(kTypes);
  if (isListed && kTypes[number].type) return *kTypes[number].type;
  refuse(
      "the element type ", isListed ? kTypes[number].name : concat("number ", number),
      " is not supported; use bool, int8 to int64, uint8 to uint32, or floats of 16 bits or more");
}

Model parseModel(std::string_view file) {
  if (file.empty()) refuse("is empty; export or download the model again");
  // Protobuf would print its own complaints about damaged strings.
  const google::protobuf::LogSilencer silencer;
  const std::optional<std::string> structure = withoutTensorData(file);
  onnx::ModelProto proto;
  // The opsets come after the graph, so a cut between the two leaves a sound message.
  if (!structure || structure->size() > INT32_MAX || !proto.ParseFromString(*structure) ||
      !proto.has_graph() || proto.opset_import_size() == 0) {
    refuse("is cut off, or is no ONNX model (", file.size(),
           " bytes); export or download it again");
  }
  Model model{.producer = proto.producer_name(),
              .opset = opsetOf(proto).value_or(0),
              .graph = convert(proto.graph())};
  for (const onnx::FunctionProto& function : proto.functions()) {
    model.functions[keyOf(function, function.name(), kFunctionOverloadField)] = convert(function);
  }
  for (const auto& entry : proto.metadata_props()) {
    model.metadata.emplace_back(entry.key(), entry.value());
  }
  return model;
}

}  // namespace partita::onnx_import
