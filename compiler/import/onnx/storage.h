#pragma once

#include "base/support/files.h"
#include "compiler/import/arrays/array.h"
#include "compiler/import/onnx/format/model.h"
#include "ir/interpreter/tensor.h"

namespace partita::onnx_import {

using namespace arrays;

// The model's file, and the files beside it that hold its tensors.
class Storage {
 public:
  struct Place {
    std::filesystem::path file;  // Absolute.
    int64_t offset = 0;
  };

  struct Bytes {
    std::unique_ptr<MappedFile> file;
    std::string_view view;
  };

  explicit Storage(const std::filesystem::path& model);

  std::string_view modelBytes() const { return mapped_.bytes(); }
  // Where the array lies row-major, if it does anywhere. Reads no data, and lets the file be
  // absent.
  std::optional<Place> locate(const StoredArray& array) const;
  ir::Tensor read(const StoredArray& array) const;
  // Empty if its data file is absent.
  Bytes bytesIfPresent(const StoredArray& array) const;
  // Like `locate`, but writes an array that lies nowhere into the scratch folder.
  Place place(const StoredArray& array);
  // Null unless `place` needed it.
  const std::shared_ptr<TemporaryFolder>& scratch() const { return scratch_; }

 private:
  Place locateExternal(const StoredArray::External& entries, int64_t byteCount) const;
  Bytes bytesOf(const StoredArray& array) const;
  bool mayRead(const std::filesystem::path& file) const;

  MappedFile mapped_;
  std::filesystem::path model_;
  std::shared_ptr<TemporaryFolder> scratch_;
  int64_t written_ = 0;
};

}  // namespace partita::onnx_import
