#pragma once

#include <filesystem>

#include "compiler/import/import_request.h"
#include "ir/dialect/dialect.h"

namespace partita {

struct HuggingFaceImport {
  std::map<std::string, int64_t> dims;  // The symbolic dimensions that it bound.
  std::string usedFields;               // The text of kUsedFieldsFile.
};

// Fills an empty graph. Throws an Error.
HuggingFaceImport importHuggingFace(const std::filesystem::path& folder,
                                    const ImportRequest& options, mlir::ModuleOp graph);

// Whether its config names a classification head.
bool isClassifier(const std::filesystem::path& folder);

// What to do about a folder that imported without weights, such as one that holds only a pickle.
std::string adviseOnMissingWeights(const std::filesystem::path& folder);

// Fills a new folder with what transformers needs beside the weights: configs and the tokenizer.
// With `freshLabels`, the config describes the model with its new head. Returns, for the user, a
// list of the copied files that not every model has.
std::string copyModelFiles(const std::filesystem::path& folder, std::optional<int64_t> freshLabels,
                           const std::filesystem::path& to);

}  // namespace partita
