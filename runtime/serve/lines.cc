#include "runtime/serve/lines.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

// Opening these by name would start a file again from its beginning, and fails on a socket.
bool isStandard(const std::string& path, int descriptor) {
  return path == "-" || path == (descriptor == STDIN_FILENO ? "/dev/stdin" : "/dev/stdout");
}

std::optional<struct stat> statusOf(const std::string& path, int standard) {
  struct stat status = {};
  const bool isThere =
      (isStandard(path, standard) ? fstat(standard, &status) : stat(path.c_str(), &status)) == 0;
  return isThere ? std::optional(status) : std::nullopt;
}

int openPath(const std::string& path, int standard, int flags) {
  return isStandard(path, standard) ? fcntl(standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                    : open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, 0666);
}

std::string nameOf(const std::string& path, int standard) {
  if (!isStandard(path, standard)) return printable(path);
  return standard == STDIN_FILENO ? "standard input" : "standard output";
}

bool isReady(int descriptor, int16_t events, int milliseconds) {
  pollfd watched = {descriptor, events, 0};
  return poll(&watched, 1, milliseconds) > 0;
}

bool mayTryAgain() { return errno == EINTR || errno == EAGAIN; }

}  // namespace

OpenFile OpenFile::forReading(const std::string& path) {
  std::string name = nameOf(path, STDIN_FILENO);
  const int descriptor = openPath(path, STDIN_FILENO, O_RDONLY | O_NONBLOCK);
  if (descriptor < 0) refuse(name, ": cannot be read: ", std::strerror(errno));
  return {descriptor, std::move(name)};
}

OpenFile OpenFile::forWriting(const std::string& path) {
  std::string name = nameOf(path, STDOUT_FILENO);
  const int descriptor = openPath(path, STDOUT_FILENO, O_WRONLY | O_CREAT | O_TRUNC);
  if (descriptor < 0) refuse(name, ": cannot be written: ", std::strerror(errno));
  return {descriptor, std::move(name)};
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool OpenFile::hasInput() const { return isReady(descriptor_, POLLIN, 0); }

bool OpenFile::readInto(std::string& text) const {
  char buffer[65536];
  for (;;) {
    // A pipe that has had no writer yet would read as empty.
    if (!isReady(descriptor_, POLLIN, -1)) continue;
    const ssize_t got = read(descriptor_, buffer, sizeof(buffer));
    if (got < 0 && mayTryAgain()) continue;
    if (got < 0) fail(name_, ": reading failed: ", std::strerror(errno));
    text.append(buffer, got);
    return got > 0;
  }
}

void OpenFile::write(std::string_view text) const {
  for (size_t done = 0; done < text.size();) {
    const ssize_t written = ::write(descriptor_, text.data() + done, text.size() - done);
    if (written >= 0) {
      done += written;
    } else if (mayTryAgain()) {
      isReady(descriptor_, POLLOUT, -1);
    } else {
      const std::string reason = std::strerror(errno);
      const off_t start = lseek(descriptor_, 0, SEEK_CUR) - static_cast<off_t>(done);
      const bool isWhole = done == 0 || start < 0 || ftruncate(descriptor_, start) == 0;
      fail(name_, ": writing failed: ", reason, isWhole ? "" : "; its last line is cut short");
    }
  }
}

void checkPaths(const std::optional<std::string>& input, const std::optional<std::string>& output) {
  std::optional<struct stat> read;
  if (input) {
    read = statusOf(*input, STDIN_FILENO);
    const char* fault = !read ? std::strerror(errno) : nullptr;
    if (read && S_ISDIR(read->st_mode)) fault = "it is a folder";
    if (fault) refuse(nameOf(*input, STDIN_FILENO), ": cannot be read: ", fault);
    if (S_ISREG(read->st_mode) && !isStandard(*input, STDIN_FILENO)) const InputFile trial(*input);
  }
  if (!output) return;
  const std::optional<struct stat> written = statusOf(*output, STDOUT_FILENO);
  const bool isFile = written && S_ISREG(written->st_mode);
  if (isFile && read && read->st_dev == written->st_dev && read->st_ino == written->st_ino) {
    refuse(nameOf(*output, STDOUT_FILENO), ": holds the requests; give --outputs another file");
  }
  // Opening a pipe to try it would end it for its reader.
  if (!isStandard(*output, STDOUT_FILENO) && (!written || isFile || S_ISDIR(written->st_mode))) {
    const AtomicFile trial(*output);
  }
}

bool LineReader::completeLine(bool waits) {
  for (;;) {
    const size_t end = std::min(chunk_.find('\n', taken_), chunk_.size());
    line_.append(chunk_, taken_, std::min(end - taken_, longestLine_ + 1 - line_.size()));
    if (end < chunk_.size()) {
      taken_ = end + 1;
      return true;
    }
    chunk_.clear();
    taken_ = 0;
    if (hasEnded_ || (!waits && !file_.hasInput())) return false;
    hasEnded_ = !file_.readInto(chunk_);
    if (hasEnded_) return true;
  }
}

std::optional<std::string> LineReader::next(bool waits) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  while (completeLine(waits)) {
    ++lineNumber_;
    std::string line = std::exchange(line_, {});
    const size_t first = line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
    if (line.find_first_not_of(" \t\r", first) != std::string::npos) return line;
  }
  return std::nullopt;
}

}  // namespace partita::runtime
