#pragma once

#include <map>
#include <set>

#include "base/tensors/tensor_file.h"
#include "compiler/import/hugging_face/quantization.h"

namespace partita::hugging_face {

// The headers of a folder's safetensors. A tensor is found whether or not it, or the name asked
// for, starts with the base model's prefix, and under the old spellings `gamma` and `beta`.
class Checkpoint {
 public:
  struct Entry {
    StoredTensor tensor;
    std::filesystem::path file;  // As the user knows it: it may be relative, or a link.
  };

  Checkpoint(const std::filesystem::path& folder, const Config& config, std::string baseModule);

  // False for a folder with only a config, and for one whose quantization is not supported.
  bool hasWeights() const { return !source_.empty(); }
  const Quantization& quantization() const { return quantization_; }
  // The weights' file or index, for messages.
  const std::string& source() const { return source_; }
  const Entry* find(const std::string& name) const;
  bool hasModule(const std::string& module) const;
  // Without its buffers.
  std::vector<const Entry*> weightsOf(const std::string& module) const;
  // The stored names of the base model's weights that are not among `used`. Buffers, a pooler and
  // heads do not count: published files hold those whatever their class.
  std::vector<std::string> unusedWeights(const std::set<const Entry*>& used) const;

 private:
  std::string keyOf(std::string name) const;
  void add(const StoredTensor& tensor, const std::filesystem::path& file);
  void addShards(const std::filesystem::path& folder, const Config& index);

  std::string baseModule_;
  Quantization quantization_;
  std::string source_;
  std::map<std::string, Entry> entries_;
};

// Reads both tensors.
bool holdSameValues(const Checkpoint::Entry& first, const Checkpoint::Entry& second);

}  // namespace partita::hugging_face
