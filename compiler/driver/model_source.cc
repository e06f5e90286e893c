#include "compiler/driver/model_source.h"

#include <set>

#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

ImportedModel copyOf(const ImportedModel& model) {
  return {model.graph.get().clone(), model.dims,   model.onnx, model.torch,
          model.usedFields,          model.adapter};
}

// The graph keeps its context alive, whichever of the copies of a source ends last.
std::shared_ptr<const ImportedModel> share(ImportedModel model,
                                           const std::shared_ptr<mlir::MLIRContext>& context) {
  struct Held {
    std::shared_ptr<mlir::MLIRContext> context;
    ImportedModel model;
  };
  const auto held = std::make_shared<const Held>(Held{context, std::move(model)});
  return {held, &held->model};
}

}  // namespace

ModelSource::ModelSource(std::shared_ptr<mlir::MLIRContext> context, mlir::ModuleOp graph,
                         HeldWeights weights)
    : context_(std::move(context)),
      imported_(share({graph.clone()}, context_)),
      weights_(std::move(weights)) {}

ModelSource ModelSource::importedFor(const ImportRequest& request) const {
  ImportedModel model;
  if (program_) {
    model = hasGraphFor(request) ? copyOf(*imported_) : importModel(*program_, request, *context_);
  } else if (path_.empty()) {
    model = copyOf(*imported_);
    prepareBuiltModel(*model.graph, request, name());
  } else {
    model = hasGraphFor(request) ? copyOf(*imported_) : importModel(path_, request, *context_);
  }
  for (const std::string& pin : pins_) ir::addPin(*model.graph, pin);

  ModelSource result = *this;
  if (program_) result.weights_ = model.torch->heldWeights;
  result.imported_ = share(std::move(model), context_);
  result.request_ = request;
  result.pins_.clear();
  result.stamps_.clear();
  for (const fs::path& file : result.files()) result.stamps_[file] = stampOf(file);
  return result;
}

std::string ModelSource::name() const {
  if (program_) return printable(program_->name);
  return path_.empty() ? "the model" : printable(path_.string());
}

std::vector<fs::path> ModelSource::files() const {
  std::set<fs::path> files;
  if (!path_.empty()) files.insert(path_);
  if (request_.adapter) files.insert(fs::path(*request_.adapter) / kAdapterConfigFile);
  if (is_directory(path_)) {
    for (const char* name : {"config.json", "generation_config.json", "model.safetensors",
                             "model.safetensors.index.json"}) {
      files.insert(path_ / name);
    }
  }
  for (ir::ParameterOp parameter : ir::bodyOf(*imported_->graph).getOps<ir::ParameterOp>()) {
    for (const FilePlace& place : ir::filePlacesOf(parameter)) {
      if (place.file != kHeldWeightsFile) files.insert(place.file);
    }
    if (const std::optional<NarrowWeight> narrow = ir::narrowOf(parameter);
        narrow && narrow->file) {
      for (const FilePlace& place : narrow->file->scales) files.insert(place.file);
    }
  }
  return {files.begin(), files.end()};
}

void ModelSource::requireUnchanged() const {
  if (const std::optional<fs::path> file = findChangedFile()) {
    refuse(printable(file->string()), ": has changed since the model was planned; plan it again");
  }
}

ModelSource::Stamp ModelSource::stampOf(const fs::path& file) {
  std::error_code absent;
  if (!is_regular_file(file, absent)) return {};
  constexpr uintmax_t kLargestRead = 16 << 20;
  const uintmax_t size = file_size(file);
  if (size > kLargestRead) return {.size = size, .written = last_write_time(file)};
  return {.size = size, .checksum = checksumOf(readFile(file))};
}

std::optional<fs::path> ModelSource::findChangedFile() const {
  for (const auto& [file, stamp] : stamps_) {
    if (stampOf(file) != stamp) return file;
  }
  return std::nullopt;
}

// An import that succeeded without `fallbackDims` has no use for any.
bool ModelSource::hasGraphFor(const ImportRequest& request) const {
  const v1::ImportOptions& options = request;
  return imported_ && options == request_ && request.training == request_.training &&
         request.generation == request_.generation &&
         (request_.fallbackDims.empty() || request.fallbackDims == request_.fallbackDims) &&
         !findChangedFile();
}

}  // namespace partita
