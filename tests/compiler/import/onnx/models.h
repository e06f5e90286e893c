#pragma once

#include "gmock/gmock.h"

#include "base/support/files.h"
#include "compiler/import/onnx/import_onnx.h"
#include "tests/support/graphs.h"

namespace partita::testing {

struct ModelText {
  // A graph in ONNX's own syntax, from its inputs on, and perhaps functions of the domain `local`.
  // Nodes are unnamed, so the importer calls `y = Relu(x)` Relu_y.
  std::string graph;
  int opset = 18;
  // More of the ModelProto in protobuf's text format, for what that syntax lacks.
  std::string extra;
};

std::string serialize(const ModelText& text);

// A length-delimited protobuf field, or only its start.
std::string field(int number, std::string_view payload);
std::string fieldHeader(int number, uint64_t length);

// Imports models from a folder of its own.
class OnnxTest : public ::testing::Test {
 protected:
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;
  // Each replaces `graph`.
  void importFile(const std::filesystem::path& file);
  void import(const ModelText& text) { importFile(write("model.onnx", serialize(text))); }
  // The message, or a note that there was none.
  std::string refusalOfFile(const std::filesystem::path& file);
  std::string refusalOf(const ModelText& text) {
    return refusalOfFile(write("model.onnx", serialize(text)));
  }

  // Throws if there is none.
  mlir::Operation* opNamed(const std::string& name) const;
  ::testing::AssertionResult gives(const Shape& shape, const std::vector<double>& values,
                                   const ir::NamedTensors& inputs = {}) const;

  TemporaryFolder folder;
  ImportRequest options;
  std::unique_ptr<Graph> graph;
  OnnxImport imported;
  std::map<std::string, int64_t> bound;
};

template <class... Parts>
auto mentions(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(parts)...);
}

}  // namespace partita::testing
