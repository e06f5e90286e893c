#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/text_format.h"
#include "onnx/defs/parser.h"

#include "base/support/error.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {

std::string serialize(const ModelText& text) {
  const std::string whole = concat("<ir_version: 8, opset_import: [\"\": ", text.opset,
                                   ", \"local\": 1]> g ", text.graph);
  onnx::ModelProto model;
  const onnx::Common::Status status = onnx::OnnxParser::Parse(model, whole.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  onnx::ModelProto extra;
  if (!google::protobuf::TextFormat::ParseFromString(text.extra, &extra)) {
    throw std::invalid_argument(text.extra);
  }
  model.MergeFrom(extra);
  return model.SerializeAsString();
}

std::string fieldHeader(int number, uint64_t length) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 20> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | 2, bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(length, end)};
}

std::string field(int number, std::string_view payload) {
  return fieldHeader(number, payload.size()).append(payload);
}

}  // namespace partita::testing
