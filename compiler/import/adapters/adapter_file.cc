#include "compiler/import/adapters/adapter_file.h"

#include "base/checkpoints/adapter_record.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::adapters {

std::string withoutKeyPrefix(const std::string& key) {
  llvm::StringRef name = key;
  name.consume_front(kKeyPrefix);
  return name.str();
}

AdapterFile::AdapterFile(const std::filesystem::path& folder, const ModelNames& names)
    : path_(folder / kAdapterWeightsFile), where_(printable(path_.string())) {
  if (const auto pickle = folder / "adapter_model.bin"; !exists(path_) && exists(pickle)) {
    refuse(printable(pickle.string()), ": is a pickle, which is never opened; load it with PEFT, ",
           "and save_pretrained() writes safetensors");
  }
  for (const StoredTensor& tensor : listSafetensors(path_)) {
    const auto [known, isNew] =
        tensors_.try_emplace(names.currentName(withoutKeyPrefix(tensor.name)), tensor);
    if (isNew) continue;
    refuse(where_, ": ", printable(known->second.name), " and ", printable(tensor.name),
           " are the same tensor; keep one");
  }
  path_ = canonical(path_);
}

const StoredTensor* AdapterFile::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const StoredTensor& AdapterFile::use(const std::string& name, const Shape& shape,
                                     const std::string& why) {
  const StoredTensor* tensor = find(name);
  const char* advice = "\n  check that the adapter was made for this model";
  if (tensor == nullptr) {
    refuse(where_, ": has no tensor ", kKeyPrefix, printable(name), ", which ", kAdapterConfigFile,
           " calls for", advice);
  }
  if (tensor->shape != shape) {
    refuse(where_, ": ", printable(tensor->name), " has the shape ", toString(tensor->shape),
           ", but ", why, " calls for ", toString(shape), advice);
  }
  used_.insert(name);
  return *tensor;
}

std::vector<std::string> AdapterFile::unusedKeys() const {
  std::vector<std::string> keys;
  for (const auto& [name, tensor] : tensors_) {
    // Only training reads a batch norm's count.
    if (!used_.contains(name) && !name.ends_with(".num_batches_tracked")) {
      keys.push_back(tensor.name);
    }
  }
  return keys;
}

}  // namespace partita::adapters
