#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/shape.h"
#include "base/support/files.h"

namespace partita {

// A tensor that lies row-major in a file.
struct StoredTensor {
  std::string name;
  DType type = DType::F32;
  Shape shape;
  int64_t offset = 0;
};

struct HostTensor {
  std::string name;
  DType type = DType::F32;
  Shape shape;
  std::vector<std::byte> bytes;
};

// Reads only the header, and checks that every tensor lies within the file.
std::vector<StoredTensor> listSafetensors(const std::filesystem::path& path);

// Whole files: safetensors, .npy (one tensor, with no name) or .npz.
std::vector<HostTensor> readTensors(const std::filesystem::path& path);
void writeTensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors);
// The same, into a file that was opened for `path` earlier and that the caller commits.
void writeTensors(const std::filesystem::path& path, const std::vector<HostTensor>& tensors,
                  AtomicFile& file);
// Refuses names that the format of `path` cannot hold.
void checkTensorNames(const std::filesystem::path& path, const std::vector<std::string>& names);

// Any tensor's values, for comparing and printing.
std::vector<double> toDoubles(const HostTensor& tensor);

}  // namespace partita
