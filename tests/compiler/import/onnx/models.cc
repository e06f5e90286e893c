#include "tests/compiler/import/onnx/models.h"

#include <fstream>

#include "mlir/IR/Verifier.h"

#include "base/support/error.h"
#include "ir/dialect/annotations.h"

namespace partita::testing {

std::filesystem::path OnnxTest::write(const std::string& name, std::string_view bytes) const {
  std::filesystem::path path = folder.path() / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void OnnxTest::importFile(const std::filesystem::path& file) {
  graph = std::make_unique<Graph>();
  imported = importOnnx(file, options, graph->module);
  bound = imported.dims;
  EXPECT_TRUE(mlir::succeeded(mlir::verify(graph->module)));
}

std::string OnnxTest::refusalOfFile(const std::filesystem::path& file) {
  try {
    importFile(file);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::Refused);
    EXPECT_THAT(error.what(), ::testing::StartsWith(file.string() + ": "));
    return error.what();
  }
  return "(accepted)";
}

mlir::Operation* OnnxTest::opNamed(const std::string& name) const {
  for (mlir::Operation& op : ir::bodyOf(graph->module)) {
    if (ir::nameOf(&op) == name) return &op;
  }
  throw std::out_of_range("no op is named " + name);
}

::testing::AssertionResult OnnxTest::gives(const Shape& shape, const std::vector<double>& values,
                                           const ir::NamedTensors& inputs) const {
  if (elementCount(shape) != std::ssize(values)) {
    return ::testing::AssertionFailure() << "the expected values do not fill " << toString(shape);
  }
  return areClose(ir::interpret(graph->module, inputs),
                  {{"y", ir::Tensor::ofReals(DType::F64, shape, values)}}, 2e-6);
}

}  // namespace partita::testing
