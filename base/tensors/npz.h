#pragma once

// A .npz file is a zip archive of .npy files.

#include <filesystem>
#include <string_view>
#include <vector>

#include "base/support/zip_archive.h"
#include "base/tensors/tensor_file.h"

namespace partita {

bool isNpz(std::string_view file);

// Its members' names lack the extension.
class NpzArchive : public ZipArchive {
 public:
  explicit NpzArchive(const std::filesystem::path& path);
};

// `bytes` are those of the file at `path`.
std::vector<HostTensor> readNpz(const std::filesystem::path& path, std::string_view bytes);
void writeNpz(const std::vector<HostTensor>& tensors, AtomicFile& file);

}  // namespace partita
