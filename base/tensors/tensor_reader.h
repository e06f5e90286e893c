#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/support/files.h"
#include "base/tensors/tensor_file.h"

namespace partita {

class NpzArchive;
struct ZipMember;

// A tensor whose elements are still on disk.
struct FileTensor {
  StoredTensor stored;
  std::string file;  // That holds the elements: for a compressed tensor, a temporary one.
  bool isBigEndian = false;
  bool isColumnMajor = false;
};

// Reads rows of the formats of readTensors, in memory that does not grow with the files.
class TensorReader {
 public:
  TensorReader() = default;
  TensorReader(const TensorReader&) = delete;
  TensorReader& operator=(const TensorReader&) = delete;
  ~TensorReader();

  // A compressed .npz is unpacked now, into a file that vanishes with the reader.
  std::vector<FileTensor> list(const std::filesystem::path& path);
  // `rows` lie within the first dimension.
  HostTensor read(const FileTensor& tensor, const Range& rows);

 private:
  FileTensor unpackToDisk(const ZipMember& member, const NpzArchive& archive);
  const InputFile& opened(const std::string& file);

  std::map<std::string, std::unique_ptr<InputFile>> open_;
  int unpacked_ = -1;
};

}  // namespace partita
