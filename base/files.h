#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace partita {

// A read-only mapping. A missing file, a folder and a Git LFS pointer are refused by name.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// Refuses what MappedFile does.
std::string readFile(const std::filesystem::path& path);

// Afterwards the file is either as it was or complete.
void writeFileAtomically(const std::filesystem::path& path, std::string_view bytes);

// A fresh folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A name from a model or a file, with control characters escaped so that a terminal shows them.
std::string printable(std::string_view text);

}  // namespace partita
