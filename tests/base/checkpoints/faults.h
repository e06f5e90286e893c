#pragma once

// Runs work in a traced child, to stop it or fail it at any of its system calls.

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#include <cerrno>
#include <csignal>
#include <optional>

#include "tests/base/checkpoints/support.h"

namespace partita {

// The child stops on entering each call, and on leaving it.
class TracedChild {
 public:
  explicit TracedChild(const std::function<void()>& work)
      : id_(startChild([&] {
          if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) fail("cannot be traced");
          raise(SIGSTOP);
          work();
        })) {
    waitpid(id_, &status_, 0);
  }
  TracedChild(const TracedChild&) = delete;
  TracedChild& operator=(const TracedChild&) = delete;
  ~TracedChild() {
    if (!isAlive()) return;
    kill(id_, SIGKILL);
    waitpid(id_, &status_, 0);
  }

  pid_t id() const { return id_; }
  bool isAlive() const { return WIFSTOPPED(status_); }
  int exitStatus() const { return WIFEXITED(status_) ? WEXITSTATUS(status_) : -1; }

  bool runToNextStop() {
    if (!isAlive()) return false;
    ptrace(PTRACE_SYSCALL, id_, nullptr, nullptr);
    waitpid(id_, &status_, 0);
    return isAlive();
  }

 private:
  pid_t id_;
  int status_ = 0;
};

// Returns false if `work` ended before that system call.
inline bool killAtSystemCall(int calls, const std::function<void()>& work) {
  TracedChild child(work);
  for (int stop = 0; stop < 2 * calls; ++stop) child.runToNextStop();
  return child.isAlive();
}

#ifdef __x86_64__

inline bool canFillDisk() {
  return killAtSystemCall(0, [] {});
}

inline bool needsSpace(const user_regs_struct& call) {
  if (call.orig_rax == SYS_openat) return (call.rdx & O_ACCMODE) != O_RDONLY;
  constexpr uint64_t kCalls[] = {SYS_write, SYS_pwrite64, SYS_fsync,  SYS_fdatasync,
                                 SYS_mkdir, SYS_linkat,   SYS_rename, SYS_renameat2};
  return std::ranges::count(kCalls, call.orig_rax) != 0;
}

// After `calls` calls that need space, all others fail as on a full disk. Returns the child's exit
// status, or nothing if it needed no more.
inline std::optional<int> fillDiskAtCall(int calls, const std::function<void()>& work) {
  TracedChild child(work);
  while (child.runToNextStop()) {
    user_regs_struct call = {};
    ptrace(PTRACE_GETREGS, child.id(), nullptr, &call);
    const bool fails = needsSpace(call) && --calls < 0;
    if (fails) {
      call.orig_rax = -1;  // No such call, so nothing is done.
      ptrace(PTRACE_SETREGS, child.id(), nullptr, &call);
    }
    if (child.runToNextStop() && fails) {
      call.rax = -ENOSPC;
      ptrace(PTRACE_SETREGS, child.id(), nullptr, &call);
    }
  }
  return calls < 0 ? std::optional(child.exitStatus()) : std::nullopt;
}

#else

inline bool canFillDisk() { return false; }
inline std::optional<int> fillDiskAtCall(int, const std::function<void()>&) { return std::nullopt; }

#endif

}  // namespace partita
