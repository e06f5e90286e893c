#include "base/support/file_copy.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// Returns 0 or the error's number.
int copyContents(const InputFile& source, int target) {
  if (ioctl(target, FICLONE, source.descriptor()) == 0) return 0;
  for (off_t done = 0; done < source.size();) {
    const ssize_t sent = sendfile(target, source.descriptor(), &done, source.size() - done);
    if (sent == 0) return ENODATA;
    if (sent < 0 && errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

void copyFile(const fs::path& from, const fs::path& to) {
  const InputFile source(from);
  const auto mode = static_cast<mode_t>(status(from).permissions() & fs::perms::all) | S_IWUSR;
  const int target = open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  int code = target < 0 ? errno : copyContents(source, target);
  // A network file system may report a full disk only now.
  if (target >= 0 && close(target) != 0 && code == 0) code = errno;
  if (code == 0) return;
  fail("cannot copy ", printable(from.string()), " (", source.size(), " bytes) to ",
       printable(to.string()), ": ", std::strerror(code));
}

void copyFolder(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(from)) {
    const fs::path target = to / entry.path().lexically_relative(from);
    if (entry.is_directory()) {
      create_directory(target);
    } else {
      copyFile(entry, target);
    }
  }
}

}  // namespace partita
