#pragma once

#include "base/support/zip_archive.h"
#include "compiler/import/torch/format/program.h"
#include "compiler/import/torch/format/stored_tensor.h"

namespace partita::torch_import {

// A .pt2 file. Nothing in it is ever unpickled.
class Archive {
 public:
  explicit Archive(const std::filesystem::path& file);

  std::string readProgram() const;
  // Those that the program names, in its order, with tied ones as one.
  std::vector<StoredTensor> readTensors(const Program& program);
  // Null unless a compressed weight had to be unpacked.
  const std::shared_ptr<TemporaryFolder>& scratch() const { return scratch_; }

 private:
  struct Contents {
    std::string_view bytes;
    std::shared_ptr<const MappedFile> owner;
    FilePlace place;
  };

  const ZipMember* find(const std::string& name) const;
  std::string read(const std::string& name) const;
  std::map<std::string, Payload> readPayloads() const;
  const Contents& contentsOf(const std::string& name);
  StoredTensor tensorOf(const Payload& payload);

  std::filesystem::path file_;
  std::shared_ptr<const MappedFile> mapped_;
  ZipArchive zip_;
  std::map<std::string, const ZipMember*> members_;  // By their names below the one top folder.
  std::string model_;
  std::map<std::string, Contents> contents_;
  std::shared_ptr<TemporaryFolder> scratch_;
};

}  // namespace partita::torch_import
