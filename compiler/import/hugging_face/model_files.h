#pragma once

// The files of a model's folder that are not weights.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace partita::hugging_face {

// How the trained model differs from its config.
struct ConfigChanges {
  std::optional<int64_t> labels;  // Of a fresh head.
  std::optional<std::string> architecture;
};

// The text of the config for exported weights. It is the file's own if nothing changes.
std::string changedConfig(const std::filesystem::path& file, const ConfigChanges& changes);

// The generation config and the tokenizer's files, under the names that transformers reads.
std::vector<std::filesystem::path> namedCompanions(const std::filesystem::path& folder);

// Copies all of a model's folder but its weights, its config, data sets and experiment logs into an
// existing folder. Returns, for the user, a list of the files that not every model has.
std::string copyCompanions(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace partita::hugging_face
