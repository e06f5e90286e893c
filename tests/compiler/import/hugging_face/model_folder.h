#pragma once

#include <nlohmann/json.hpp>

#include "base/tensors/tensor_file.h"
#include "compiler/import/import_request.h"
#include "tests/support/graphs.h"

namespace partita::testing {

// Under tests/compiler/import/hugging_face/fixtures, which make_fixtures.py writes.
std::filesystem::path fixturePath(const std::string& name);
ir::NamedTensors fixtureInputs();

// What transformers gives for a variant of fixtures/variants.json.
::testing::AssertionResult matchesVariant(const ir::NamedTensors& have, const std::string& variant,
                                          double tolerance = 2e-5);

// Whether a variant has fewer layers than its checkpoint.
inline bool dropsLayers(const nlohmann::json& variant) {
  return variant.at("fields").contains("num_hidden_layers");
}

// A copy of a fixture, for a test to change.
class ModelFolder {
 public:
  // `fields` replace those of the config.
  explicit ModelFolder(const std::string& checkpoint,
                       const nlohmann::json& fields = nlohmann::json::object());

  const std::filesystem::path& path() const { return folder_.path(); }
  std::filesystem::path weightsPath() const { return path() / "model.safetensors"; }
  void write(const std::string& name, std::string_view bytes) const;
  void editTensors(const std::function<void(std::vector<HostTensor>&)>& edit) const;
  void removeTensors(const std::string& containing) const;
  // Replaces the first `from` in each name that has it.
  void renameTensors(const std::string& from, const std::string& to) const;

  std::unique_ptr<Graph> import() const;
  ir::NamedTensors run() const;
  // Fails the test unless importing is refused with a message that has all of `parts`.
  void expectRefusal(const std::vector<std::string>& parts) const;

  ImportRequest options{{.dims = {{"batch", 3}, {"seq", 6}}}};

 private:
  TemporaryFolder folder_;
};

std::map<std::string, ir::ParameterOp> parametersOf(const Graph& graph);
std::vector<std::string> parameterNames(const Graph& graph);

}  // namespace partita::testing
