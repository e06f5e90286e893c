#pragma once

#include <map>
#include <set>

#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"
#include "compiler/import/adapters/model_names.h"

namespace partita::adapters {

// What PEFT's keys start with.
constexpr const char* kKeyPrefix = "base_model.model.";

// The header of an adapter's safetensors. Tensors are asked for by their current names.
class AdapterFile {
 public:
  AdapterFile(const std::filesystem::path& folder, const ModelNames& names);

  const std::string& where() const { return where_; }
  // Null if there is none. Its own name is its key.
  const StoredTensor* find(const std::string& name) const;
  // Refuses one that is absent or does not fit. `why` is what calls for the shape.
  const StoredTensor& use(const std::string& name, const Shape& shape, const std::string& why);
  FilePlace placeOf(const StoredTensor& tensor) const { return {path_.string(), tensor.offset}; }
  // The keys of those that `use` never gave.
  std::vector<std::string> unusedKeys() const;

 private:
  std::filesystem::path path_;
  std::string where_;
  std::map<std::string, StoredTensor> tensors_;
  std::set<std::string> used_;
};

// The name that a key has without PEFT's prefix.
std::string withoutKeyPrefix(const std::string& key);

}  // namespace partita::adapters
