#pragma once

#include <filesystem>
#include <memory>

#include "compiler/import/import_model.h"

namespace partita {

// A model as the driver takes it: files, an exported program or a graph that was built in memory.
// Copies share the graph, which nothing changes, and its MLIR context.
class ModelSource {
 public:
  // Reads nothing yet.
  explicit ModelSource(std::filesystem::path path) : path_(std::move(path)) {}
  // Imports nothing yet. The tensors are read when a folder is written, and never copied before.
  explicit ModelSource(std::shared_ptr<const HeldProgram> program) : program_(std::move(program)) {}
  // Takes a copy of the graph, which lies in `context`.
  ModelSource(std::shared_ptr<mlir::MLIRContext> context, mlir::ModuleOp graph,
              HeldWeights weights);

  // The same model with its graph for this request. The files are read only if the graph at hand is
  // for another request, or they have changed.
  ModelSource importedFor(const ImportRequest& request) const;
  // With strategies that are as strong as the model's own. Each is "NAME=((2,2),(2,2))".
  void setPins(std::vector<std::string> pins) { pins_ = std::move(pins); }

  const std::filesystem::path& path() const { return path_; }  // Empty for one in memory.
  bool isImported() const { return imported_ != nullptr; }
  std::string name() const;  // For messages.
  const HeldWeights& heldWeights() const { return weights_; }

  // The rest are for a model that is built or imported.
  const ImportedModel& imported() const { return *imported_; }
  const ImportRequest& request() const { return request_; }
  // The model's path, and the files that its weights are in.
  std::vector<std::filesystem::path> files() const;
  // The graph holds places in those files, which mean nothing once they have changed.
  void requireUnchanged() const;

 private:
  // A small file is known by its checksum, and a large one by when it was written.
  struct Stamp {
    uintmax_t size = 0;
    uint32_t checksum = 0;
    std::filesystem::file_time_type written;

    bool operator==(const Stamp&) const = default;
  };

  static Stamp stampOf(const std::filesystem::path& file);
  std::optional<std::filesystem::path> findChangedFile() const;
  bool hasGraphFor(const ImportRequest& request) const;

  std::filesystem::path path_;
  std::shared_ptr<const HeldProgram> program_;
  std::shared_ptr<mlir::MLIRContext> context_ = ir::createContext();
  std::shared_ptr<const ImportedModel> imported_;
  ImportRequest request_;
  std::map<std::filesystem::path, Stamp> stamps_;
  std::vector<std::string> pins_;
  HeldWeights weights_;
};

}  // namespace partita
