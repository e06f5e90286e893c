#pragma once

#include <filesystem>

#include "backend/graph/local_graph.h"
#include "base/program/manifest.h"

namespace partita::backend {

// Fills a compiled folder's weights/: copies of the model's own files, and one of constants.
class WeightFiles {
 public:
  WeightFiles(std::filesystem::path folder, bool drawsParameters,
              std::vector<std::string_view> held);

  // Says where the weight's values come from.
  void add(const Node& node, ProgramWeight& weight);
  void addParameter(ir::ParameterOp op, ProgramWeight& weight);
  void finish();

 private:
  void addConstant(ir::ConstantOp op, ProgramWeight& weight);
  // The places then name the copies.
  void copyAll(std::vector<FilePlace>& places, int64_t bytes, const std::string& name);
  std::string copy(const std::filesystem::path& file);

  std::filesystem::path folder_;
  bool drawsParameters_;
  std::vector<std::string_view> held_;
  std::map<std::filesystem::path, std::string> copied_;
  llvm::DenseMap<mlir::Attribute, int64_t> constantOffsets_;
  std::string constants_;
};

}  // namespace partita::backend
