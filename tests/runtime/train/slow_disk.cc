// Preloaded, it makes a process's first fdatasync outlast a timeout of one second.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

extern "C" __attribute__((visibility("default"))) int fdatasync(int descriptor) {
  static bool isFirst = true;
  if (std::exchange(isFirst, false)) {
    close(creat("was_slow", 0600));
    sleep(3);
  }
  return static_cast<int>(syscall(SYS_fdatasync, descriptor));
}
