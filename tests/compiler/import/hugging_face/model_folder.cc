#include "tests/compiler/import/hugging_face/model_folder.h"

#include "mlir/IR/Verifier.h"

#include "base/support/error.h"
#include "compiler/import/hugging_face/import_hugging_face.h"

namespace partita::testing {

std::filesystem::path fixturePath(const std::string& name) {
  return std::filesystem::path(PARTITA_SOURCE_DIR) / "tests/compiler/import/hugging_face/fixtures" /
         name;
}

ir::NamedTensors fixtureInputs() { return readNamedTensors(fixturePath("inputs.safetensors")); }

::testing::AssertionResult matchesVariant(const ir::NamedTensors& have, const std::string& variant,
                                          double tolerance) {
  ir::NamedTensors want;
  for (const auto& [name, tensor] : readNamedTensors(fixturePath("expected.safetensors"))) {
    if (name.starts_with(variant + "/")) want[name.substr(variant.size() + 1)] = tensor;
  }
  if (want.empty()) return ::testing::AssertionFailure() << "no variant " << variant;
  const ir::NamedTensors inputs = fixtureInputs();
  return areClose(have, want, tolerance, &inputs.at("attention_mask"));
}

ModelFolder::ModelFolder(const std::string& checkpoint, const nlohmann::json& fields) {
  nlohmann::json config = nlohmann::json::parse(readFile(fixturePath(checkpoint) / "config.json"));
  config.update(fields);
  write("config.json", config.dump(1));
  write("model.safetensors", readFile(fixturePath(checkpoint) / "model.safetensors"));
}

void ModelFolder::write(const std::string& name, std::string_view bytes) const {
  writeFileAtomically(path() / name, bytes);
}

void ModelFolder::editTensors(const std::function<void(std::vector<HostTensor>&)>& edit) const {
  std::vector<HostTensor> tensors = readTensors(weightsPath());
  edit(tensors);
  writeTensors(weightsPath(), tensors);
}

void ModelFolder::removeTensors(const std::string& containing) const {
  editTensors([&](std::vector<HostTensor>& tensors) {
    const auto matches = [&](const HostTensor& tensor) {
      return tensor.name.find(containing) != std::string::npos;
    };
    EXPECT_GT(std::erase_if(tensors, matches), 0) << containing;
  });
}

void ModelFolder::renameTensors(const std::string& from, const std::string& to) const {
  editTensors([&](std::vector<HostTensor>& tensors) {
    int renamed = 0;
    for (HostTensor& tensor : tensors) {
      if (const size_t at = tensor.name.find(from); at != std::string::npos) {
        tensor.name.replace(at, from.size(), to);
        ++renamed;
      }
    }
    EXPECT_GT(renamed, 0) << from;
  });
}

std::unique_ptr<Graph> ModelFolder::import() const {
  auto graph = std::make_unique<Graph>();
  importHuggingFace(path(), options, graph->module);
  EXPECT_TRUE(mlir::succeeded(mlir::verify(graph->module)));
  return graph;
}

ir::NamedTensors ModelFolder::run() const {
  return ir::interpret(import()->module, fixtureInputs());
}

void ModelFolder::expectRefusal(const std::vector<std::string>& parts) const {
  try {
    import();
    ADD_FAILURE() << "not refused: " << ::testing::PrintToString(parts);
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_EQ(error.kind(), Error::Kind::Refused) << message;
    for (const std::string& part : parts) {
      EXPECT_NE(message.find(part), std::string::npos) << part << " is not in: " << message;
    }
  }
}

std::map<std::string, ir::ParameterOp> parametersOf(const Graph& graph) {
  std::map<std::string, ir::ParameterOp> parameters;
  for (ir::ParameterOp op : ir::bodyOf(graph.module).getOps<ir::ParameterOp>()) {
    EXPECT_TRUE(parameters.emplace(op.getLabel().str(), op).second) << op.getLabel().str();
  }
  return parameters;
}

std::vector<std::string> parameterNames(const Graph& graph) {
  std::vector<std::string> names;
  for (const auto& [name, op] : parametersOf(graph)) names.push_back(name);
  return names;
}

}  // namespace partita::testing
