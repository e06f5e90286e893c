#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/support/files.h"
#include "compiler/driver/options.h"
#include "partita/model.h"

namespace partita::v1::detail {

// The values of parameters, in the order that they lie in one file.
using Weights = std::vector<std::shared_ptr<const std::vector<std::byte>>>;

// A model at one moment, in a form that the driver takes.
struct ModelSource {
  // An imported model, and what goes with it.
  std::filesystem::path path;
  ImportOptions import;
  std::vector<std::string> pins;
  // A built model.
  std::string text;
  Weights weights;
};

// What a built model's text calls its file of weights.
constexpr const char* kWeightsFile = "model.weights";

ModelSource sourceOf(const Model& model);

void appendWeights(const Weights& weights, AtomicFile& file);

// "((2,2),(2,2))".
std::string toText(const Strategy& strategy);

}  // namespace partita::v1::detail
