#include "base/support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <random>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

bool isLfsPointer(int descriptor) {
  constexpr std::string_view kStart = "version https://git-lfs";
  std::string start(kStart.size(), '\0');
  return pread(descriptor, start.data(), start.size(), 0) > 0 && start == kStart;
}

std::string linkTo(int descriptor) { return concat("/proc/self/fd/", descriptor); }

// A file with no name vanishes however its process ends.
int openUnnamed(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0 || access(linkTo(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

InputFile::InputFile(const fs::path& path)
    : name_(printable(path.string())),
      // Without O_NONBLOCK, opening a pipe waits for a writer.
      descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) refuse(name_, ": cannot be read: ", std::strerror(errno));
  struct stat status = {};
  const char* fault = nullptr;
  if (fstat(descriptor_, &status) == 0 && S_ISDIR(status.st_mode)) {
    fault = "is a folder, not a file";
  } else if (!S_ISREG(status.st_mode)) {
    fault = "is not a regular file";
  } else if (isLfsPointer(descriptor_)) {
    fault = "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`";
  }
  if (fault) {
    close(descriptor_);
    refuse(name_, ": ", fault);
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(int64_t offset, int64_t count, void* into) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(into) + done, count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail(name_, ": reading failed: ", std::strerror(errno));
    if (got == 0) refuse(name_, ": is cut off before byte ", offset + count);
    done += got;
  }
}

MappedFile::MappedFile(const fs::path& path) {
  const InputFile file(path);
  if (file.size() == 0) return;
  const void* start = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) {
    fail(printable(path.string()), ": cannot be mapped: ", std::strerror(errno));
  }
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(file.size())};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string readFile(const fs::path& path) {
  const InputFile file(path);
  std::string bytes(file.size(), '\0');
  file.read(0, file.size(), bytes.data());
  return bytes;
}

AtomicFile::AtomicFile(const fs::path& path) : name_(printable(path.string())) {
  const auto refusePath = [&](int code) {
    refuse(name_, ": cannot be written: ", std::strerror(code));
  };
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && (errno != ENOENT || !path.has_filename())) refusePath(errno);
  if (exists && access(path.c_str(), W_OK) != 0) refusePath(errno);
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) refusePath(errno);
    return;
  }
  std::error_code error;
  target_ = exists ? fs::canonical(path, error) : fs::absolute(path, error);
  if (error) refusePath(error.value());
  temporary_ = target_.parent_path() / concat(".partial-", getpid(), "-", std::random_device()());
  descriptor_ = openUnnamed(target_.parent_path());
  if (descriptor_ < 0) {
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ < 0) refusePath(errno);
    isNamed_ = true;
  }
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (isNamed_) unlink(temporary_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(name_, ": writing failed: ", std::strerror(errno));
    bytes.remove_prefix(written);
    appended_ += written;
  }
  // The disk starts now, or it would idle until commit has to wait for it. Only a hint.
  constexpr int64_t kSentAtOnce = int64_t{8} << 20;
  if (const int64_t end = appended_ / kSentAtOnce * kSentAtOnce; end > sent_) {
    sync_file_range(descriptor_, sent_, end - sent_, SYNC_FILE_RANGE_WRITE);
    sent_ = end;
  }
}

void AtomicFile::writeAt(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(name_, ": writing failed: ", std::strerror(errno));
    bytes.remove_prefix(written);
    offset += written;
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  const auto check = [&](int result) {
    if (result != 0) fail(name_, ": writing failed: ", std::strerror(errno));
  };
  check(fdatasync(descriptor_));
  if (!isNamed_) {
    check(linkat(AT_FDCWD, linkTo(descriptor_).c_str(), AT_FDCWD, temporary_.c_str(),
                 AT_SYMLINK_FOLLOW));
    isNamed_ = true;
  }
  check(rename(temporary_.c_str(), target_.c_str()));
  isNamed_ = false;
}

void writeFileAtomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string name = (parent / "partita-XXXXXX").string();
  if (!mkdtemp(name.data())) {
    fail("cannot make a folder in ", printable(parent.string()), ": ", std::strerror(errno));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace partita
