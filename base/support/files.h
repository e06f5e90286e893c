#pragma once

#include <cstdint>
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

// For reading parts of a large file without making it resident. Refuses what MappedFile does.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }
  // Refuses a file that ends too soon.
  void read(int64_t offset, int64_t count, void* into) const;

 private:
  std::string name_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

// Takes the place of `path` on commit, and otherwise leaves no trace. The constructor refuses a
// path that cannot be written. A device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  // Leaves the place of the next append alone. Not for a device or a pipe.
  void writeAt(int64_t offset, std::string_view bytes);
  void commit();
  // What a signal handler must remove. Most file systems need the name only during commit.
  const std::filesystem::path& temporaryPath() const { return temporary_; }

 private:
  std::string name_;
  std::filesystem::path target_, temporary_;
  int descriptor_ = -1;
  bool isNamed_ = false;
  int64_t appended_ = 0, sent_ = 0;  // The disk has been given the first `sent_` bytes.
};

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

}  // namespace partita
