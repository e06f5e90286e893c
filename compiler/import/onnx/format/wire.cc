#include "compiler/import/onnx/format/wire.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "google/protobuf/io/coded_stream.h"

namespace partita::onnx_import {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr size_t kLongestVarint = 10;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// The messages that may hold tensors, and the numbers of the fields that lead to them.
enum class Message { Model, Function, Graph, Node, Attribute, Tensor };
struct Nesting {
  Message outer;
  uint64_t field;
  Message inner;
};
constexpr Nesting kNestings[] = {
    {Message::Model, 7, Message::Graph},     {Message::Model, 25, Message::Function},
    {Message::Function, 7, Message::Node},   {Message::Function, 11, Message::Attribute},
    {Message::Graph, 1, Message::Node},      {Message::Graph, 5, Message::Tensor},
    {Message::Node, 5, Message::Attribute},  {Message::Attribute, 5, Message::Tensor},
    {Message::Attribute, 6, Message::Graph},
};

// Of TensorProto.
constexpr uint64_t kDataTypeField = 2, kFloatDataField = 4, kRawDataField = 9,
                   kDoubleDataField = 10;
constexpr uint64_t kFloatType = 1, kDoubleType = 11;

constexpr int kMaxDepth = 100;  // Protobuf's own limit.

struct Field {
  uint64_t number = 0;
  uint64_t type = kVarint;
  uint64_t value = 0;  // Of a varint.
  std::string_view payload;
  std::string_view whole;
};

// A stream of its own, since none can span more than 2 GB.
std::optional<uint64_t> takeVarint(std::string_view& bytes) {
  CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(std::min(bytes.size(), kLongestVarint)));
  uint64_t value = 0;
  if (!stream.ReadVarint64(&value)) return std::nullopt;
  bytes.remove_prefix(stream.CurrentPosition());
  return value;
}

std::optional<Field> takeField(std::string_view& bytes) {
  const std::string_view start = bytes;
  const std::optional<uint64_t> tag = takeVarint(bytes);
  if (!tag || *tag >> 3 == 0) return std::nullopt;
  Field field{.number = *tag >> 3, .type = *tag & 7};
  uint64_t length = field.type == kFixed64 ? 8 : 4;
  if (field.type == kVarint || field.type == kDelimited) {
    const std::optional<uint64_t> value = takeVarint(bytes);
    if (!value) return std::nullopt;
    field.value = *value;
    length = field.type == kDelimited ? *value : 0;
  } else if (field.type != kFixed64 && field.type != kFixed32) {
    return std::nullopt;
  }
  if (length > bytes.size()) return std::nullopt;
  field.payload = bytes.substr(0, length);
  bytes.remove_prefix(length);
  field.whole = start.substr(0, start.size() - bytes.size());
  return field;
}

void appendVarint(std::string& out, uint64_t value) {
  uint8_t bytes[kLongestVarint];
  out.append(bytes, CodedOutputStream::WriteVarint64ToArray(value, bytes));
}

void appendDelimited(std::string& out, uint64_t number, std::string_view payload) {
  appendVarint(out, number << 3 | kDelimited);
  appendVarint(out, payload.size());
  out += payload;
}

// A tensor's floats that are packed in one piece lie just as raw data does.
std::optional<uint64_t> findPackedFloats(std::string_view tensor) {
  uint64_t type = 0;
  std::vector<uint64_t> pieces;
  while (const std::optional<Field> field = takeField(tensor)) {
    if (field->number == kDataTypeField) type = field->value;
    if (field->number != kFloatDataField && field->number != kDoubleDataField) continue;
    if (field->type != kDelimited) return std::nullopt;
    pieces.push_back(field->number);
  }
  if (type == kFloatType && pieces == std::vector{kFloatDataField}) return kFloatDataField;
  if (type == kDoubleType && pieces == std::vector{kDoubleDataField}) return kDoubleDataField;
  return std::nullopt;
}

std::optional<std::string> copy(Message message, std::string_view bytes, std::string_view file,
                                int depth) {
  if (depth > kMaxDepth) return std::nullopt;
  const bool isTensor = message == Message::Tensor;
  const std::optional<uint64_t> packed = isTensor ? findPackedFloats(bytes) : std::nullopt;
  std::string out;
  while (!bytes.empty()) {
    const std::optional<Field> field = takeField(bytes);
    if (!field) return std::nullopt;
    const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& candidate) {
      return candidate.outer == message && candidate.field == field->number;
    });
    const bool isData = isTensor && (field->number == kRawDataField || field->number == packed);
    if (field->type == kDelimited && isData) {
      const int64_t begin = field->payload.data() - file.data();
      const Range range{begin, begin + static_cast<int64_t>(field->payload.size())};
      appendDelimited(out, kRawDataField, {reinterpret_cast<const char*>(&range), sizeof range});
    } else if (field->type == kDelimited && nesting != std::end(kNestings)) {
      const std::optional<std::string> inner =
          copy(nesting->inner, field->payload, file, depth + 1);
      if (!inner) return std::nullopt;
      appendDelimited(out, field->number, *inner);
    } else {
      out += field->whole;
    }
  }
  return out;
}

}  // namespace

std::optional<std::string> withoutTensorData(std::string_view file) {
  return copy(Message::Model, file, file, 0);
}

Range rangeInFile(std::string_view placeholder) {
  Range range;
  std::memcpy(&range, placeholder.data(), std::min(placeholder.size(), sizeof range));
  return range;
}

}  // namespace partita::onnx_import
