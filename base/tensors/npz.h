#pragma once

// A .npz file is a zip archive of .npy files.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensors/tensor_file.h"

struct zip;

namespace partita {

struct NpzMember {
  std::string name;   // Without the extension.
  std::string where;  // Starts a refusal.
  uint64_t index = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;
  std::optional<int64_t> offset;  // In the file, unless it is compressed.
};

bool isNpz(std::string_view file);

// Holds no member in memory.
class NpzArchive {
 public:
  // Refuses a damaged directory, and encrypted members.
  explicit NpzArchive(const std::filesystem::path& path);

  const std::vector<NpzMember>& members() const { return members_; }
  // Hands over the member in parts, and then refuses it if its size or checksum is wrong.
  void unpack(const NpzMember& member, const std::function<void(std::string_view)>& take) const;

 private:
  InputFile file_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<NpzMember> members_;
};

// `bytes` are those of the file at `path`.
std::vector<HostTensor> readNpz(const std::filesystem::path& path, std::string_view bytes);
void writeNpz(const std::vector<HostTensor>& tensors, AtomicFile& file);

}  // namespace partita
